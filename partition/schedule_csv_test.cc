#include "baton/partition/schedule_csv.h"

#include "absl/strings/str_cat.h"
#include "baton/base/testing/testing.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;

TEST(ScheduleCsv, ReadsWhatItWrites) {
  ASSERT_OK_AND_ASSIGN(const Schedule schedule, MakeSchedule(ScheduleKind::kZbV, 3, 11));
  EXPECT_EQ(ScheduleFromCsv(ToCsv(schedule)).value(), schedule);
}

TEST(ScheduleCsv, SkipsWhatComputesNothing) {
  ASSERT_OK_AND_ASSIGN(
      const Schedule schedule,
      ScheduleFromCsv(
          "\xEF\xBB\xBF"
          "0UNSHARD,0F0,0SEND_F0,,(0F1;0B0)OVERLAP_F_B, \"0B1\"\r\n,1F0,1B0,1F1,1B1\r\n\r\n"));
  EXPECT_EQ(ToCsv(schedule), "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n");
}

TEST(ScheduleCsv, ABlankRowIsNoRank) {
  ASSERT_OK_AND_ASSIGN(const Schedule schedule, ScheduleFromCsv("\n0F0,0B0\n,,\r\n1F0,1B0\n"));
  EXPECT_EQ(ToCsv(schedule), "0F0,0B0\n1F0,1B0\n");
  EXPECT_THAT(ScheduleFromCsv("0F0\n\n1X0"), Fails("row 3, cell 1"));
}

TEST(ScheduleCsv, NamesABadCell) {
  for (const char* cell :
       {"F0", "0F", "12", "0X0", "0FB0", "-1F0", "0F99999999999", "0F2147483647", "(0F1", "\""}) {
    EXPECT_THAT(ScheduleFromCsv(absl::StrCat("0F0\n1F0,", cell)), Fails("row 2, cell 2")) << cell;
  }
  EXPECT_THAT(ScheduleFromCsv("\x1b[2J"), Fails("'\\x1b[2J'"));
  EXPECT_THAT(ScheduleFromCsv("0F0\n2F0"), Fails("1F0 is missing"));
  EXPECT_THAT(ScheduleFromCsv(""), Fails("at least one stage"));
}

}  // namespace
}  // namespace baton::partition

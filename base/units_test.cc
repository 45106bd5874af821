#include "baton/base/units.h"

#include "baton/base/testing/testing.h"

namespace baton::base {
namespace {

TEST(UnitsTest, ParsesSizes) {
  EXPECT_EQ(*ParseBytes("4096"), 4096);
  EXPECT_EQ(*ParseBytes("512MiB"), 512 << 20);
  EXPECT_EQ(*ParseBytes(" 1.5 gb"), 1'500'000'000);
  EXPECT_EQ(*ParseBytes("2G"), int64_t{2} << 30);
}

TEST(UnitsTest, RefusesWhatIsNoSize) {
  for (const char* text : {"", "MiB", "-1", "1,5G", "1XB", "1.2.3", "nan", "99999999TiB"}) {
    EXPECT_THAT(ParseBytes(text), testing::Fails("is not a size")) << text;
  }
}

TEST(UnitsTest, Formats) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(FormatCount(999), "999");
  EXPECT_EQ(FormatCount(-123456), "-123,456");
  EXPECT_EQ(FormatCount(1234567), "1,234,567");
}

}  // namespace
}  // namespace baton::base

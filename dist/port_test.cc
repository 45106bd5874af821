#include "baton/dist/port.h"

#include "baton/base/testing/testing.h"

namespace baton::dist {
namespace {

TEST(ReservedPortTest, IsHeldAgainstOthersButCanBeListenedOn) {
  int number = 0;
  {
    ASSERT_OK_AND_ASSIGN(const auto port, ReservedPort::Find());
    number = port.number();
    EXPECT_THAT(ReservedPort::Find(number, number), testing::Fails("is free"));
    EXPECT_OK(internal::Listen(internal::kLoopback, number));
  }
  ASSERT_OK_AND_ASSIGN(const auto again, ReservedPort::Find(number, number));
  EXPECT_EQ(again.number(), number);
  EXPECT_THAT(ReservedPort::Find(9, 8), testing::Fails("not a range"));
}

TEST(ReservedPortTest, SkipsABusyPort) {
  ASSERT_OK_AND_ASSIGN(const auto busy, ReservedPort::Find(20000, 30000));
  ASSERT_OK_AND_ASSIGN(const auto next, ReservedPort::Find(busy.number(), 30000));
  EXPECT_GT(next.number(), busy.number());
}

}  // namespace
}  // namespace baton::dist

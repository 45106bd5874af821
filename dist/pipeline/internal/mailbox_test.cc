#include "baton/dist/pipeline/internal/mailbox.h"

#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist::internal {
namespace {

class MailboxTest : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Ordered, MailboxTest, ::testing::Bool());

// Baton sends everything under one tag, so here Gloo too matches transfers by their order alone.
TEST_P(MailboxTest, CrossingMessagesCanBeTakenInAnyOrder) {
  testing::OnRanks(2, [](const World& world) {
    const int peer = 1 - world.rank();
    const std::string name(200, 'n');
    const auto letter = [&](int from, int i) {
      return module::Values{
          {at::full({i, 2}, 10.0 * from + i, world.device()).requires_grad_(), {}},
          {{name, at::arange(i)}}};
    };
    ASSERT_OK_AND_ASSIGN(const auto mailbox,
                         Mailbox::Create(world.group(), world.device(), GetParam(), {peer}));
    mailbox->Expect(peer, 12);
    for (int i = 0; i < 12; ++i) {
      ASSERT_OK(mailbox->Send(peer, {false, 1, i}, letter(world.rank(), i)));
      if (!mailbox->ordered()) continue;
      for (const int from : {0, 1}) ASSERT_OK(mailbox->Post({{false, 1, i}, from, 1 - from}));
    }
    for (int i = 11; i >= 0; --i) {
      ASSERT_OK_AND_ASSIGN(const auto got, mailbox->Take(peer, {false, 1, i}));
      EXPECT_TRUE(got.positional[0].equal(letter(peer, i).positional[0]));
      EXPECT_TRUE(got.positional[0].requires_grad());
      EXPECT_FALSE(got.positional[1].defined());
      EXPECT_TRUE(got.named.at(name).equal(at::arange(i)));
    }
    EXPECT_THAT(mailbox->Take(peer, {true, 0, 0}), testing::Fails("never sends"));
    EXPECT_OK(mailbox->Drain());
  });
}

TEST(OrderedMailboxTest, OnlyTheLastMessageToAPeerIsHeld) {
  testing::OnRanks(2, [](const World& world) {
    constexpr int kMessages = 5;
    ASSERT_OK_AND_ASSIGN(const auto mailbox, Mailbox::Create(world.group(), world.device(),
                                                             /*ordered=*/true, {1 - world.rank()}));
    if (world.rank() == 1) mailbox->Expect(0, kMessages);
    std::vector<at::Tensor> sent;
    for (int i = 0; i < kMessages; ++i) {
      if (world.rank() == 0) {
        sent.push_back(at::ones(100, world.device()));
        ASSERT_OK(mailbox->Send(1, {false, 1, i}, {{sent.back()}, {}}));
      }
      ASSERT_OK(mailbox->Post({{false, 1, i}, 0, 1}));
    }
    for (int i = 0; i < kMessages; ++i) {
      if (world.rank() == 1) {
        EXPECT_OK(mailbox->Take(0, {false, 1, i}));
      } else if (!world.device().is_cuda()) {  // NCCL's watchdog lets go of a tensor when it likes.
        EXPECT_EQ(sent[i].storage().use_count() > 1, i + 1 == kMessages) << i;
      }
    }
    EXPECT_OK(mailbox->Drain());
  });
}

}  // namespace
}  // namespace baton::dist::internal

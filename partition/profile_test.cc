#include "baton/partition/profile.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "baton/base/testing/testing.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;

TEST(Profile, ReadsWhatItWrites) {
  const Profile profile = {
      .layers = {{"a \"<b>\"\n", 0.1, 1.0 / 3, 3e-9, 4, 5, 6, 7, (int64_t{1} << 60) + 1}, {}},
      .ties = {{{0, 1}, 8, 9, 0.5}},
      .transfer_latency = 1e-4,
      .transfer_bytes_per_second = 2.5e9,
      .all_reduce_bytes_per_second = 1e9,
      .split_overhead = 1e-5};
  EXPECT_EQ(ProfileFromJson(ToJson(profile)).value(), profile);
  EXPECT_OK(ProfileFromJson(ToJson({.layers = {{.name = "\xff"}}})));
}

// This text must open in every later release.
TEST(Profile, ReadsVersionOne) {
  ASSERT_OK_AND_ASSIGN(const Profile profile, ProfileFromJson(R"({
    "version": 1, "unknown": [{}], "transfer_latency": 1, "transfer_bytes_per_second": 2,
    "all_reduce_bytes_per_second": 3, "split_overhead": 4,
    "layers": [{"name": "a", "forward": 1, "input": 2, "weight": 3, "update": 4, "unknown": null,
                "activation_bytes": 5, "output_bytes": 6, "parameter_bytes": 7, "state_bytes": 8e9},
               {"name": "h", "repeat": 2}],
    "ties": [{"layers": [0, 2], "parameter_bytes": 1, "state_bytes": 2, "update": 3}]})"));
  EXPECT_EQ(profile,
            (Profile{{{"a", 1, 2, 3, 4, 5, 6, 7, 8'000'000'000}, {.name = "h.0"}, {.name = "h.1"}},
                     {{{0, 2}, 1, 2, 3}},
                     1,
                     2,
                     3,
                     4}));
}

TEST(Profile, NamesWhatIsWrong) {
  for (const auto& [json, message] : std::vector<std::pair<std::string, std::string>>{
           {"{", "not valid JSON"},
           {"[]", "expected a JSON object"},
           {std::string(100'000, '[') + std::string(100'000, ']'), "expected a JSON object"},
           {"{}", "list of layers"},
           {R"({"version": 2})", "format version 2"},
           {R"({"layers": []})", "no layers"},
           {R"({"layers": [{}, 3]})", "layer 1: expected"},
           {R"({"layers": [{"name": 3}]})", "name must be a string"},
           {R"({"layers": [{"forward": "1"}]})", "forward must be a number"},
           {R"({"layers": [{"name": "h", "input": -1}]})", "layer 0 ('h'): input is -1"},
           {R"({"layers": [{"state_bytes": 1e19}]})", "fits 64 bits"},
           {R"({"layers": [{"state_bytes": 4e18, "repeat": 3}]})", "overflows"},
           {R"({"layers": [{"repeat": 2e9}]})", "repeat is"},
           {R"({"layers": [{}], "ties": [{"layers": [1]}]})", "tie 0 names layer 1"},
           {R"({"layers": [{}], "ties": [{"layers": [0.5]}]})", "whole number"},
           {R"({"layers": [{}], "transfer_latency": -1})", "transfer_latency is -1"}}) {
    EXPECT_THAT(ProfileFromJson(json), Fails(message));
  }
}

}  // namespace
}  // namespace baton::partition

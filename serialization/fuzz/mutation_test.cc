// A quick, seeded stand-in for the fuzzers.
#include <filesystem>
#include <random>
#include <set>
#include <string>
#include <string_view>

#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/serialization/fuzz/targets.h"
#include "baton/serialization/testing/files.h"

namespace baton::serialization::fuzz {
namespace {

void Mutate(const std::string& name, bool (*target)(std::string_view)) {
  std::mt19937 random(1);
  const std::set<std::filesystem::path> seeds(
      std::filesystem::directory_iterator(GeneratedFiles() / "seeds" / name), {});
  ASSERT_FALSE(seeds.empty());
  int refused = 0;
  for (const std::filesystem::path& path : seeds) {
    ASSERT_OK_AND_ASSIGN(const std::string seed, base::ReadFile(path));
    EXPECT_TRUE(target(seed)) << path;
    for (size_t i = 0; i < 2000 / seeds.size(); ++i) {
      std::string input = seed;
      for (size_t edits = 1 + random() % 3; edits > 0; --edits) {
        input[random() % input.size()] = static_cast<char>(random());
      }
      if (i % 8 == 0) input.resize(random() % input.size());
      refused += target(input) ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Mutation, Pickle) { Mutate("pickle", Pickle); }
TEST(Mutation, Zip) { Mutate("zip", Zip); }
TEST(Mutation, Safetensors) { Mutate("safetensors", Safetensors); }
TEST(Mutation, Dcp) { Mutate("dcp", Dcp); }

}  // namespace
}  // namespace baton::serialization::fuzz

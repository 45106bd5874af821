#include "baton/loop/json_lines.h"

#include <sys/resource.h>

#include <bit>
#include <cmath>
#include <csignal>
#include <random>
#include <vector>

#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "nlohmann/json.hpp"

namespace baton::loop {
namespace {

using ::baton::testing::Fails;

class JsonLinesTest : public ::testing::Test {
 protected:
  std::string Contents() const { return base::ReadFile(path_).value(); }

  const std::filesystem::path path_ = testing::NewFolder() / "metrics.jsonl";
};

TEST_F(JsonLinesTest, ALineIsVisibleAtOnce) {
  ASSERT_OK_AND_ASSIGN(JsonLines log, JsonLines::Open(path_));
  ASSERT_OK(log.Write(1, {{"loss", 0.1}, {"tokens", 1e6}, {"a\"\n\xff", NAN}, {"b", -INFINITY}}));
  EXPECT_EQ(Contents(), R"({"step":1,"loss":0.1,"tokens":1000000,"a\"\n)"
                        "\ufffd"
                        R"(":"NaN","b":"-Infinity"})"
                        "\n");
}

TEST_F(JsonLinesTest, DoublesReadBackExactly) {
  std::vector<std::pair<std::string, double>> values = {
      {"zero", -0.0}, {"tiny", 5e-324}, {"large", 0x1p63}, {"whole", -0x1p62}};
  std::mt19937_64 random(1);
  for (int i = 0; i < 5000; ++i) {
    const auto value = std::bit_cast<double>(random());
    if (std::isfinite(value)) values.emplace_back(std::to_string(i), value);
  }
  ASSERT_OK(JsonLines::Open(path_).value().Write(1, values));
  const auto line = nlohmann::json::parse(Contents());
  for (const auto& [name, value] : values) {
    ASSERT_EQ(std::bit_cast<uint64_t>(line.at(name).get<double>()), std::bit_cast<uint64_t>(value));
  }
}

TEST_F(JsonLinesTest, ResumingDropsLaterAndTornLines) {
  ASSERT_OK(base::WriteFile(path_, "{\"step\":1}\n[]\n{\"step\":2}\n{\"step\":3}\n{\"step\":1"));
  ASSERT_OK_AND_ASSIGN(JsonLines log, JsonLines::Open(path_, 2));
  ASSERT_OK(log.Write(3, {{"x", 1}}));
  EXPECT_EQ(Contents(), "{\"step\":1}\n{\"step\":2}\n{\"step\":3,\"x\":1}\n");
  ASSERT_OK(JsonLines::Open(path_));
  EXPECT_EQ(Contents(), "");
}

TEST_F(JsonLinesTest, AFailedWriteLeavesNothing) {
  EXPECT_THAT(JsonLines::Open(path_ / "x"), Fails("metrics.jsonl/x"));
  ASSERT_OK_AND_ASSIGN(JsonLines log, JsonLines::Open(path_));
  EXPECT_THAT(log.Write(1, {{"step", 1}}), Fails("two values named \"step\""));

  std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight{5, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  const absl::Status status = log.Write(1, {});
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_THAT(status, Fails("metrics.jsonl"));

  ASSERT_OK(log.Write(2, {}));
  EXPECT_EQ(Contents(), "{\"step\":2}\n");
}

}  // namespace
}  // namespace baton::loop

#include "baton/base/trace.h"

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "baton/base/files.h"
#include "baton/base/internal/device_timeline.h"
#include "baton/base/testing/testing.h"

namespace baton::base {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::NewFolder;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

// The scopes in the file that `per_rank` gives, by name.
std::map<std::string, nlohmann::json> Written(const std::vector<std::string>& per_rank) {
  const auto path = NewFolder() / "trace.json";
  EXPECT_OK(WriteTrace(path, per_rank));
  const auto trace = nlohmann::json::parse(ReadFile(path).value());
  std::map<std::string, nlohmann::json> scopes;
  for (const auto& event : trace.at("traceEvents")) {
    if (event["ph"] == "X") scopes[event["name"]] = event;
  }
  return scopes;
}

double End(const nlohmann::json& event) {
  return event["ts"].get<double>() + event["dur"].get<double>();
}

TEST(TraceTest, RanksAndThreadsShareOneClock) {
  StartTracing();
  {
    const TraceScope outer("outer");
    std::thread([] { const TraceScope inner([] { return std::string("inner"); }); }).join();
  }
  const std::string first = StopTracing(0);
  StartTracing();
  {
    const TraceScope later("later");
  }
  auto scopes = Written({first, "", StopTracing(2)});

  ASSERT_THAT(scopes, ElementsAre(Key("inner"), Key("later"), Key("outer")));
  EXPECT_EQ(scopes["outer"]["pid"], 0);
  EXPECT_EQ(scopes["later"]["pid"], 2);
  EXPECT_NE(scopes["outer"]["tid"], scopes["inner"]["tid"]);
  EXPECT_LE(scopes["outer"]["ts"], scopes["inner"]["ts"]);
  EXPECT_LE(End(scopes["inner"]), End(scopes["outer"]));
  EXPECT_LE(End(scopes["outer"]), scopes["later"]["ts"].get<double>());
}

TEST(TraceTest, AScopeMustBeginAndEndInOneTrace) {
  std::optional<TraceScope> early(std::in_place, [] {
    ADD_FAILURE() << "a name was made while tracing was off";
    return "early";
  });
  StartTracing();
  early.reset();
  std::optional<TraceScope> late(std::in_place, "late");
  const std::string first = StopTracing(0);
  StartTracing();
  const TraceScope unfinished("unfinished");
  late.reset();
  EXPECT_TRUE(Written({first, StopTracing(1)}).empty());
}

// A device that reaches mark N at N seconds.
class SteadyDevice final : public internal::DeviceTimeline {
 public:
  int64_t Mark() override { return ++marks_; }
  std::optional<std::chrono::steady_clock::time_point> TimeOf(int64_t mark) override {
    return std::chrono::steady_clock::time_point(std::chrono::seconds(mark));
  }

 private:
  int64_t marks_ = 0;
};

TEST(TraceTest, ADeviceTimesTheScopesOfItsOwnThread) {
  StartTracing();
  internal::TraceDevice([] { return std::make_unique<SteadyDevice>(); });
  {
    const TraceScope outer("outer");
    std::thread([] { const TraceScope other("other thread"); }).join();
    const TraceScope inner("inner");
  }
  const auto events = nlohmann::json::parse(StopTracing(0));
  ASSERT_EQ(events.at(1)["args"]["name"], "device");
  std::map<std::string, std::pair<double, double>> spans;
  for (const auto& event : events) {
    if (event["ph"] != "X" || event["tid"] != events[1]["tid"]) continue;
    spans[event["name"]] = {event["ts"], End(event)};
  }
  EXPECT_THAT(spans, ElementsAre(::testing::Pair("inner", std::pair(2e6, 3e6)),
                                 ::testing::Pair("outer", std::pair(1e6, 4e6))));
}

TEST(TraceTest, NamesStayText) {
  StartTracing();
  {
    const TraceScope scope("a\"}],\n\xff");
  }
  {
    const TraceScope scope;
  }
  EXPECT_THAT(Written({StopTracing(0)}),
              ElementsAre(Key("a\"}],\n\uFFFD"), Key(HasSubstr("NamesStayText"))));
}

TEST(TraceTest, BadInputIsNamed) {
  EXPECT_THAT(WriteTrace(NewFolder() / "t.json", {"", "[{oops}]"}), Fails("rank 1"));
  EXPECT_THAT(WriteTrace(NewFolder() / "none" / "t.json", {}), Fails("t.json"));
}

}  // namespace
}  // namespace baton::base

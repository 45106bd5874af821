#include "baton/serialization/load.h"

#include <ATen/ATen.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/module/wrapper.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace baton::serialization {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::NewFolder;
using module::NamedTensors;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

struct PassThrough {
  template <typename Impl, typename... Args>
  auto Call(const std::shared_ptr<Impl>& inner, Args&&... args) {
    return inner->forward(std::forward<Args>(args)...);
  }
};

struct Net : torch::nn::Module {
  explicit Net(bool wrapped = false) {
    const torch::nn::Linear linear(3, 2);
    if (wrapped) {
      register_module("up", module::Wrap(module::Wrap(linear, PassThrough()), PassThrough()));
    } else {
      register_module("up", linear);
    }
    register_module("norm", torch::nn::BatchNorm1d(2))->forward(at::randn({4, 2}));
  }
};

std::vector<std::string> Names(const Value& state) {
  std::vector<std::string> names;
  for (const FlatTensor& named : Flatten(state)) names.push_back(named.name);
  return names;
}

at::Tensor Read(const Value& state, const char* key) {
  return state.Find(key)->tensor().Materialize().value();
}

at::Tensor TransposeWeights(const std::string& name, const at::Tensor& tensor) {
  return name.ends_with("weight") ? tensor.t() : tensor;
}

TEST(LoadTest, ModuleGoesThroughEveryFormatAndWrappersNeverShow) {
  const Net saved(/*wrapped=*/true);
  for (const Format format : {Format::kTorch, Format::kSafetensors, Format::kDcp}) {
    const auto path = NewFolder() / "net";
    ASSERT_OK(Save(StateOf(saved), path, {.format = format}));
    ASSERT_OK_AND_ASSIGN(const Value file, Open(path));
    EXPECT_THAT(Names(file),
                ::testing::UnorderedElementsAre("up.weight", "up.bias", "norm.weight", "norm.bias",
                                                "norm.running_mean", "norm.running_var",
                                                "norm.num_batches_tracked"));
    for (const bool wrapped : {false, true}) {
      Net net(wrapped);
      ASSERT_OK(Load(file, net));
      for (const auto& p : saved.named_parameters()) {
        EXPECT_TRUE(net.named_parameters()[p.key()].equal(p.value())) << p.key();
        EXPECT_TRUE(net.named_parameters()[p.key()].requires_grad());
      }
      for (const auto& b : saved.named_buffers()) {
        EXPECT_TRUE(net.named_buffers()[b.key()].equal(b.value())) << b.key();
      }
    }
  }
}

class FaultsTest : public ::testing::Test {
 protected:
  Value source_ = Value::Dict(
      {{"good", at::ones(2)}, {"wide", at::ones(3)}, {"extra", at::ones(1)}, {"epoch", 3}});
  NamedTensors into_ = {{"good", at::zeros(2)}, {"wide", at::zeros(4)}, {"absent", at::zeros(1)}};
};

TEST_F(FaultsTest, OneErrorListsThemAllAndNothingChanges) {
  EXPECT_THAT(Load(source_, into_),
              AllOf(Fails("1 missing: 'absent'"), Fails("1 unexpected: 'extra'"),
                    Fails("'wide' is [3] instead of [4]")));
  EXPECT_THAT(Load(source_, into_, {.strict = false}), Fails("'wide'"));
  EXPECT_THAT(Load(source_, into_, {.allow_unexpected = true, .allow_misshapen = true}),
              AllOf(Fails("'absent'"), ::testing::Not(Fails("'extra'"))));
  ASSERT_OK_AND_ASSIGN(const LoadReport report, CheckLoad(source_, into_));
  EXPECT_THAT(report.loaded, ElementsAre("good"));
  EXPECT_TRUE(into_["good"].equal(at::zeros(2)));
}

TEST_F(FaultsTest, AllowedFaultsAreReported) {
  ASSERT_OK_AND_ASSIGN(const LoadReport report,
                       Load(source_, into_, {.strict = false, .allow_misshapen = true}));
  EXPECT_THAT(report.missing, ElementsAre("absent"));
  EXPECT_THAT(report.unexpected, ElementsAre("extra"));
  ASSERT_EQ(report.misshapen.size(), 1);
  EXPECT_TRUE(into_["good"].equal(at::ones(2)));
  EXPECT_TRUE(into_["wide"].equal(at::zeros(4)));
}

TEST(LoadTest, RenamesTransformsIgnoresAndConverts) {
  const at::Tensor weight = at::arange(6.0).view({3, 2});
  const Value source = Value::Dict(
      {{"net", Value::Dict({{"weight", weight}, {"bias", at::ones(2)}, {"mask", at::ones(5)}})}});
  const NamedTensors into = {
      {"weight", at::zeros({2, 3}, at::kDouble)}, {"bias", at::zeros(2)}, {"cache", at::zeros(1)}};
  const KeyMap keys = {
      .key = [](const std::string& name) { return name == "cache" ? "" : "net." + name; },
      .on_load = TransposeWeights,
      .on_save = TransposeWeights,
      .ignore = [](const std::string& key) { return key.ends_with("mask"); }};
  ASSERT_OK(Load(source, into, {.keys = keys}));
  EXPECT_TRUE(into["weight"].equal(weight.t().to(at::kDouble)));
  const Value back = StateOf(into, keys);
  EXPECT_THAT(Names(back), ElementsAre("net.weight", "net.bias"));
  EXPECT_TRUE(Read(back, "net.weight").equal(weight.to(at::kDouble)));
}

TEST(LoadTest, ACastRoundsBlocksThatAreNotWidened) {
  const at::Tensor large = at::randn({1500, 1000});
  const Value state = StateOf(NamedTensors{{"large", large},
                                           {"same", large[0].clone()},
                                           {"wide", large[1].clone()},
                                           {"integer", at::arange(1000)}});
  const KeyMap keys = {.cast = [&](const at::Tensor& block, at::ScalarType dtype) {
    return at::full(block.sizes(), block.numel() < large.numel() ? 7 : 8, dtype);
  }};
  for (const Format format : {Format::kTorch, Format::kSafetensors, Format::kDcp}) {
    const auto path = NewFolder() / "a";
    ASSERT_OK(Save(state, path, {.format = format}));
    const NamedTensors into = {{"large", at::empty({1500, 1000}, at::kHalf)},
                               {"same", at::empty({1000})},
                               {"wide", at::empty({1000}, at::kDouble)},
                               {"integer", at::empty({1000})}};
    ASSERT_OK(Load(*Open(path), into, {.keys = keys}));
    EXPECT_TRUE(into["large"].eq(7).all().item<bool>());
    EXPECT_TRUE(into["same"].equal(large[0]));
    EXPECT_TRUE(into["wide"].equal(large[1].to(at::kDouble)));
    EXPECT_TRUE(into["integer"].equal(at::arange(1000, at::kFloat)));
    const KeyMap flat = {.cast = [](const at::Tensor& block, at::ScalarType) { return block[0]; }};
    EXPECT_THAT(Load(*Open(path), into, {.keys = flat}), Fails("a cast changed the shape"));
  }
}

TEST(LoadTest, TransformsInPlaceOrByValueWorkAndSpareTheSource) {
  const at::Tensor original = at::full({2}, 4.0);
  const Value source = Value::Dict({{"x", original}});
  const NamedTensors into = {{"x", at::zeros(2)}};
  const auto load = [&](KeyMap::Transform transform) {
    return Load(source, into, {.keys = {.on_load = std::move(transform)}});
  };
  ASSERT_OK(load([](auto&, const at::Tensor& t) { return t.mul_(2); }));
  EXPECT_TRUE(into["x"].equal(at::full({2}, 8.0)));
  ASSERT_OK(load([](auto&, const at::Tensor& t) { return t / t.sum().item<double>(); }));
  EXPECT_TRUE(into["x"].equal(at::full({2}, 0.5)));
  EXPECT_TRUE(original.equal(at::full({2}, 4.0)));
  EXPECT_THAT(load([](auto&, auto&) -> at::Tensor { throw std::runtime_error("no"); }),
              Fails("the transform of x: no"));
}

TEST(LoadTest, TiedTensorLoadsUnderEitherName) {
  const at::Tensor tied = at::zeros(2);
  ASSERT_OK_AND_ASSIGN(
      const LoadReport report,
      Load(Value::Dict({{"head", at::ones(2)}}), NamedTensors{{"embed", tied}, {"head", tied}}));
  EXPECT_THAT(report.missing, IsEmpty());
  EXPECT_TRUE(tied.equal(at::ones(2)));
}

TEST(LoadTest, ViewsOfOneBufferAreNotTied) {
  const at::Tensor flat = at::zeros(4);
  const NamedTensors into = {{"a", flat.narrow(0, 0, 2)}, {"b", flat.narrow(0, 2, 2)}};
  EXPECT_THAT(Load(Value::Dict({{"a", at::ones(2)}}), into), Fails("missing: 'b'"));
  ASSERT_OK(Load(Value::Dict({{"a", at::ones(2)}, {"b", at::ones(2) * 2}}), into));
  EXPECT_EQ(flat.sum().item<float>(), 6);
}

TEST(LoadTest, SaysWhatIsWrongWithTheSource) {
  const NamedTensors into = {{"a.b", at::zeros(1)}};
  const Value one = at::ones(1);
  EXPECT_THAT(Load(Value::Dict({{"state_dict", Value::Dict({{"a.b", one}})}}), into),
              Fails("seem to be under 'state_dict'"));
  EXPECT_THAT(Load(Value::Dict({{"a.b", one}, {"a", Value::Dict({{"b", one}})}}), into),
              Fails("two tensors"));
  EXPECT_THAT(Load(Value::Dict({{"a.b", at::empty(1, at::kMeta)}}), into), Fails("no data"));
  EXPECT_THAT(Load(Value::Dict({{"a", one}}), NamedTensors{{"a", at::empty(1, at::kMeta)}}),
              Fails("cannot load into a"));
}

TEST(LoadTest, DamagedDataNamesTheKeyAndFile) {
  const auto path = NewFolder() / "damaged.pt";
  ASSERT_OK(Save(Value::Dict({{"x", at::full({64}, 'x', at::kByte)}}), path));
  ASSERT_OK_AND_ASSIGN(std::string bytes, base::ReadFile(path));
  bytes[bytes.find("xxxxxxxx")] = 'y';
  ASSERT_OK(base::WriteFile(path, bytes));
  ASSERT_OK_AND_ASSIGN(const Value file, Open(path));
  EXPECT_THAT(Load(file, NamedTensors{{"x", at::zeros(64)}}),
              AllOf(Fails("loading 'x'"), Fails("damaged.pt")));
}

TEST(MapKeysTest, TransformsOnlyWhileWritingAndKeepsOneOfATie) {
  const auto folder = NewFolder();
  const at::Tensor weight = at::randn({3, 5});
  ASSERT_OK(Save(Value::Dict({{"a.weight", weight}, {"b.weight", weight}, {"bias", at::ones(3)}}),
                 folder / "dcp", {.format = Format::kDcp}));
  ASSERT_OK_AND_ASSIGN(const Value dcp, Open(folder / "dcp"));
  int reads = 0;
  const KeyMap keys = {.key = [](const std::string& name) { return name == "bias" ? "b" : "w"; },
                       .on_save =
                           [&](const std::string& name, const at::Tensor& tensor) {
                             reads += tensor.is_meta() ? 0 : 1;
                             return TransposeWeights(name, tensor);
                           }};
  ASSERT_OK_AND_ASSIGN(const Value mapped, MapKeys(dcp, keys));
  EXPECT_EQ(reads, 0);
  ASSERT_OK(Save(mapped, folder / "model.safetensors"));
  EXPECT_EQ(reads, 1);
  ASSERT_OK_AND_ASSIGN(const Value file, Open(folder / "model.safetensors"));
  EXPECT_THAT(Names(file), ElementsAre("w", "b"));
  EXPECT_TRUE(Read(file, "w").equal(weight.t()));
  EXPECT_TRUE(
      mapped.Find("w")->tensor().Narrow(0, 1, 2)->Materialize()->equal(weight.t().narrow(0, 1, 2)));
  EXPECT_THAT(MapKeys(dcp, {.key = [](auto&) { return "same"; }}), Fails("another shape"));
}

class Counter : public Stateful {
 public:
  absl::StatusOr<Value> SaveState() const override { return count; }
  absl::Status LoadState(const Value& state) override {
    count = state.as_int();
    return absl::OkStatus();
  }

  int64_t count = 0;
};

TEST(RestoreTest, ObjectsLoadValuesMoveAndTheSourceEmpties) {
  Net saved;
  StatefulModule saved_state(saved);
  Counter seen;
  seen.count = 9;
  ASSERT_OK_AND_ASSIGN(Value source,
                       Collect({{"model", &saved_state}, {"seen", &seen}, {"step", Value(7)}}));
  source.Set(1, "not a name");
  Net net;
  StatefulModule model(net);
  Counter counter;
  StateMap state = {{"model", &model}, {"seen", &counter}, {"kept", Value("default")}};
  ASSERT_OK(Restore(source, state));
  EXPECT_TRUE(net.parameters()[0].equal(saved.parameters()[0]));
  EXPECT_EQ(counter.count, 9);
  EXPECT_EQ(std::get<Value>(state["step"]), Value(7));
  EXPECT_EQ(std::get<Value>(state["kept"]), Value("default"));
  EXPECT_EQ(source, Value::Dict({{1, "not a name"}}));
}

TEST(RestoreTest, OnlyChosenKeys) {
  Value source = Value::Dict({{"a", 1}, {"b", 2}});
  Counter counter;
  StateMap state = {{"b", &counter}};
  ASSERT_OK(Restore(source, state, {.keys = std::vector<std::string>{"a"}}));
  EXPECT_EQ(counter.count, 0);
  EXPECT_EQ(source, Value::Dict({{"b", 2}}));
}

TEST(RestoreTest, FailuresNameTheEntryAndLeaveItInTheSource) {
  Value source = Value::Dict({{"a", 1}, {"b", "text"}, {"c", 3}});
  Counter counter;
  StateMap lacking = {{"a", &counter}, {"z", &counter}};
  EXPECT_THAT(Restore(source, lacking), Fails("lacks z"));
  EXPECT_EQ(counter.count, 0);
  StateMap state = {{"b", &counter}, {"z", &counter}};
  EXPECT_THAT(Restore(source, state, {.strict = false}), Fails("restoring b"));
  EXPECT_EQ(source, Value::Dict({{"b", "text"}, {"c", 3}}));
  Value list = Value::List();
  EXPECT_THAT(Restore(list, state), Fails("not a dict"));
}

}  // namespace
}  // namespace baton::serialization

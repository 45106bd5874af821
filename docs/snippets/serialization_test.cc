// The examples of docs/serialization.md.
#include <ATen/ATen.h>
#include <torch/nn/modules/linear.h>

#include <filesystem>
#include <iostream>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "baton/base/testing/testing.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"
#include "baton/serialization/sharded.h"
#include "baton/serialization/stateful.h"

namespace baton::serialization {
namespace {

class SerializationDocsTest : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::current_path(testing::NewFolder()); }

  torch::nn::Linear model_{4, 16};
};

absl::Status SaveAndLoad(torch::nn::Linear& model, torch::nn::Linear& other) {
  ABSL_RETURN_IF_ERROR(Save(StateOf(*model), "model.pt"));  // Or "model.safetensors".

  ABSL_ASSIGN_OR_RETURN(const Value checkpoint, Open("model.pt"));
  ABSL_RETURN_IF_ERROR(Load(checkpoint, *other).status());
  return absl::OkStatus();
}

absl::StatusOr<at::Tensor> ReadRows() {
  ABSL_ASSIGN_OR_RETURN(const Value checkpoint, Open("model.pt"));
  for (const FlatTensor& named : Flatten(checkpoint)) {
    std::cout << named.name << ": " << named.tensor << "\n";  // weight: float32[16, 4]
  }
  const Value* weight = checkpoint.Find("weight");
  if (weight == nullptr || !weight->is_tensor()) return absl::NotFoundError("no weight");
  ABSL_ASSIGN_OR_RETURN(const LazyTensor rows, weight->tensor().Narrow(0, 8, 2));
  return rows.Materialize({.dtype = at::kBFloat16});  // Reads two rows.
}

TEST_F(SerializationDocsTest, SavesLoadsAndSlices) {
  torch::nn::Linear other(4, 16);
  ASSERT_OK(SaveAndLoad(model_, other));
  EXPECT_TRUE(other->weight.equal(model_->weight));
  ASSERT_OK_AND_ASSIGN(const at::Tensor rows, ReadRows());
  EXPECT_TRUE(rows.equal(model_->weight.narrow(0, 8, 2).to(at::kBFloat16)));
}

absl::Status Rename(const Value& checkpoint, torch::nn::Linear& model) {
  const auto transpose = [](const std::string& name, const at::Tensor& tensor) {
    return name == "weight" ? tensor.t() : tensor;
  };
  const KeyMap keys = {.key = [](const std::string& name) { return "proj." + name; },
                       .on_load = transpose,
                       .on_save = transpose,
                       .ignore = [](const std::string& key) { return key.ends_with(".mask"); }};
  ABSL_ASSIGN_OR_RETURN(const LoadReport report,
                        Load(checkpoint, *model, {.strict = false, .keys = keys}));
  std::cout << report.ToString() << "\n";  // 1 missing: 'proj.bias'
  return Save(StateOf(*model, keys), "renamed.safetensors");
}

TEST_F(SerializationDocsTest, Renames) {
  const at::Tensor weight = at::randn({4, 16});
  ASSERT_OK(Rename(Value::Dict({{"proj.weight", weight}}), model_));
  EXPECT_TRUE(model_->weight.equal(weight.t()));
  EXPECT_TRUE(
      Open("renamed.safetensors")->Find("proj.weight")->tensor().Materialize()->equal(weight));
}

absl::StatusOr<Value> Resume(torch::nn::Linear& model) {
  StatefulModule weights(*model);
  StateMap state = {{"model", &weights}, {"step", Value(7)}};
  ABSL_ASSIGN_OR_RETURN(const Value collected, Collect(state));
  ABSL_RETURN_IF_ERROR(Save(collected, "last.pt"));

  ABSL_ASSIGN_OR_RETURN(Value checkpoint, Open("last.pt"));
  ABSL_RETURN_IF_ERROR(Restore(checkpoint, state));  // Leaves `checkpoint` empty.
  const Value& step = std::get<Value>(state["step"]);
  return step;
}

TEST_F(SerializationDocsTest, Restores) { EXPECT_EQ(Resume(model_).value(), Value(7)); }

absl::StatusOr<std::string> WriteRank(int rank, const at::Tensor& my_rows) {
  const Shard shard = {.path = {"model", "embed.weight"},
                       .data = my_rows,
                       .global_shape = {16, 4},
                       .offsets = {int64_t{8} * rank, 0}};
  ABSL_ASSIGN_OR_RETURN(std::string receipt,
                        WriteShards("step-7", rank, {shard}, Value::Dict({{"step", 7}})));
  return receipt;
}

absl::Status Commit(const std::vector<std::string>& receipts) {
  ABSL_RETURN_IF_ERROR(CommitShards("step-7", receipts));
  return absl::OkStatus();
}

TEST_F(SerializationDocsTest, WritesShards) {
  const std::vector<at::Tensor> halves = model_->weight.chunk(2);
  ASSERT_OK(Commit({WriteRank(0, halves[0]).value(), WriteRank(1, halves[1]).value()}));
  ASSERT_OK_AND_ASSIGN(const Value tree, Open("step-7"));
  EXPECT_TRUE(
      tree.FindPath({"model", "embed.weight"})->tensor().Materialize()->equal(model_->weight));
}

}  // namespace
}  // namespace baton::serialization

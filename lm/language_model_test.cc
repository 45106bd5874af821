// The type in which a model holds its matrices. tools_test.py checks what it computes.
#include "baton/lm/language_model.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/randn.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "baton/base/testing/testing.h"
#include "baton/module/stack.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/norm.h"
#include "baton/serialization/load.h"
#include "baton/serialization/save.h"

namespace baton::lm {
namespace {

// An embedding of a user's own, whose scaling would round if its table were in bf16.
struct ScaledEmbedding : torch::nn::Module {
  at::Tensor forward(const at::Tensor& ids) const { return at::embedding(weight, ids).mul(0.3); }

  at::Tensor weight = register_parameter("weight", at::randn({16, 8}));
};

struct Case {
  at::ScalarType embedding = at::kBFloat16, head = at::kBFloat16;  // The types in the file.
  bool own_embedding = false;
  bool tied = false;
  std::string precision = "fp32";
};

// Opens a model of an embedding and a head, and returns the type of the head's matrix.
at::ScalarType HeldType(const Case& test) {
  Architecture bigram = {.vocabulary = 16, .positions = 64, .depth = 1, .width = 8, .heads = 1};
  if (test.own_embedding) {
    bigram.layers.Add("embedding", [] { return std::make_shared<ScaledEmbedding>(); });
  } else {
    bigram.layers.Add("embedding", [] { return std::make_shared<nn::Embedding>(16, 8); });
  }
  std::shared_ptr<nn::Head> head;
  const auto make_head = [&] {
    return head = std::make_shared<nn::Head>(8, 16, std::make_shared<nn::RmsNorm>(8, 1e-5));
  };
  bigram.layers.Add("head", make_head, {.reads = {"target"}});
  if (test.tied) bigram.layers.Tie("head.weight", "embedding.weight");

  const std::filesystem::path folder = testing::NewFolder();
  std::ofstream(folder / "config.json") << R"({"model_type": "bigram"})";
  module::NamedTensors weights = module::Stack::Create(bigram.layers).value().parameters();
  for (auto& weight : weights) {
    weight.value() = weight->detach().to(weight.key() == "head.weight"        ? test.head
                                         : weight.key() == "embedding.weight" ? test.embedding
                                                                              : at::kFloat);
  }
  EXPECT_OK(serialization::Save(serialization::StateOf(weights), folder / "model.safetensors"));

  const Family family = {.model_type = "bigram", .describe = [&](Config&) { return bigram; }};
  LanguageModel model =
      LanguageModel::Open(folder, {.precision = test.precision, .families = {family}}).value();
  EXPECT_OK(model.Generate({1, 2}, {.max_tokens = 2}));
  return head->named_parameters()["weight"].scalar_type();
}

TEST(LanguageModelTest, LeavesABf16FileInBf16) {
  EXPECT_EQ(HeldType({}), at::kBFloat16);
  EXPECT_EQ(HeldType({.tied = true}), at::kBFloat16);
}

TEST(LanguageModelTest, RoundsOtherFilesOnlyIfAsked) {
  for (const at::ScalarType type : {at::kFloat, at::kHalf}) {
    EXPECT_EQ(HeldType({.embedding = type}), at::kFloat);
    EXPECT_EQ(HeldType({.head = type}), at::kFloat);
    EXPECT_EQ(HeldType({.head = type, .precision = "bf16"}), at::kBFloat16);
  }
}

TEST(LanguageModelTest, WidensTheMatricesOfAUsersOwnModules) {
  EXPECT_EQ(HeldType({.own_embedding = true}), at::kFloat);
  EXPECT_EQ(HeldType({.own_embedding = true, .tied = true}), at::kFloat);
}

}  // namespace
}  // namespace baton::lm

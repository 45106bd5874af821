// The trainer and generation on the accelerator, against the CPU. With BATON_TEST_AS_TRAINER set,
// this program is //lm:train with the accelerator of the tests.
#include "baton/tools/testing/device.h"

#include <ATen/ATen.h>
#include <sys/wait.h>

#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/checkpoint/layer.h"
#include "baton/dist/pipeline/internal/forward.h"
#include "baton/lm/internal/token_generator.h"
#include "baton/lm/language_model.h"
#include "baton/lm/models/model.h"
#include "baton/lm/trainer.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/stack.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/linear.h"
#include "baton/nn/norm.h"
#include "baton/serialization/load.h"
#include "baton/serialization/save.h"

namespace baton::lm {
namespace {

namespace fs = std::filesystem;
using ::baton::testing::Accelerator;
using ::baton::testing::NewFolder;
using ::nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// Its heads have a size that flash attention takes.
constexpr char kLlama[] = R"({"model_type": "llama", "vocab_size": 16, "hidden_size": 32,
  "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
  "num_key_value_heads": 2, "max_position_embeddings": 64, "initializer_range": 0.1,
  "tie_word_embeddings": true, "eos_token_id": 1})";
constexpr char kGpt2[] = R"({"model_type": "gpt2", "vocab_size": 16, "n_embd": 32, "n_layer": 2,
  "n_head": 4, "n_positions": 64, "eos_token_id": 1})";

fs::path ModelFolder(const char* config) {
  const fs::path folder = NewFolder();
  std::ofstream(folder / "config.json") << config;
  std::ofstream(folder / "tokenizer_config.json")
      << R"({"eos_token": "</s>", "chat_template":
    "{% for m in messages %}<s>{{ m.role[0] }} {{ m.content }}</s>{% endfor %})"
      << R"({% if add_generation_prompt %}<s>a {% endif %}"})";
  std::ofstream(folder / "tokenizer.json") << R"({"added_tokens": [
      {"id": 0, "content": "<s>", "special": true, "normalized": false},
      {"id": 1, "content": "</s>", "special": true, "normalized": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": [], "vocab": {"<s>": 0, "</s>": 1, "\u0120": 2, "a": 3,
      "b": 4, "c": 5, "d": 6, "e": 7, "s": 8, "u": 9}}})";
  return folder;
}

// Short chats, several of which share a packed row. Each reply is its prompt reversed.
fs::path Chats() {
  const fs::path path = NewFolder() / "chats.jsonl";
  std::ofstream file(path);
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    std::string word(1 + random() % 7, ' ');
    for (char& letter : word) letter = "abcde"[random() % 5];
    file << json{{"prompt", word}, {"completion", std::string(word.rbegin(), word.rend())}} << "\n";
  }
  return path;
}

struct Trained {
  std::vector<double> Column(const char* name) const {
    std::vector<double> column;
    std::ifstream file(out / "metrics.jsonl");
    for (std::string line; std::getline(file, line);) column.push_back(json::parse(line).at(name));
    return column;
  }

  json Option(const char* name) const {
    return json::parse(std::ifstream(out / "options.json")).at(name);
  }

  fs::path out;
  int exit_code;
  std::string errors;
};

Trained Attempt(const std::string& flags, const std::string& variables = "",
                const fs::path& out = NewFolder()) {
  static const fs::path data = Chats(), cache = NewFolder();
  const fs::path log = NewFolder() / "log";
  const std::string command = absl::StrCat(
      "BATON_TEST_AS_TRAINER=1 BATON_CACHE='", cache.string(), "' ", variables, " '",
      fs::read_symlink("/proc/self/exe").string(), "' --data='", data.string(), "' --out='",
      out.string(), "' --context=48 --batch=4 --steps=4 --lr=0.01 --lr_schedule=constant ",
      "--warmup=0 --sample=5 --threads=1 ", flags, " 2>'", log.string(), "'");
  // NOLINTNEXTLINE(bugprone-command-processor): the command is the test's own.
  const int status = std::system(command.c_str());
  return {out, WIFEXITED(status) ? WEXITSTATUS(status) : -1, base::ReadFile(log).value_or("")};
}

Trained Train(const std::string& flags, const std::string& variables = "",
              const fs::path& out = NewFolder()) {
  Trained run = Attempt(flags, variables, out);
  EXPECT_EQ(run.exit_code, 0) << flags << "\n" << run.errors;
  return run;
}

// The folder of a Llama that has trained a little on the CPU.
const fs::path& Base() {
  static const fs::path folder = Train(absl::StrCat("--device=cpu --steps=20 --random_init --init=",
                                                    ModelFolder(kLlama).string()))
                                     .out /
                                 "model";
  return folder;
}

std::string Init() { return absl::StrCat(" --init='", Base().string(), "' "); }

void ExpectSameRun(const Trained& got, const Trained& want, double tolerance) {
  for (const char* name : {"loss", "grad_norm", "tokens"}) {
    const std::vector<double> expected = want.Column(name), actual = got.Column(name);
    ASSERT_EQ(actual.size(), 4);
    ASSERT_EQ(expected.size(), 4);
    for (int i = 0; i < 4; ++i) EXPECT_NEAR(actual[i] / expected[i], 1, tolerance) << name << i;
  }
}

class TuningTest : public ::testing::TestWithParam<int> {
 protected:
  static std::string Flags() { return absl::StrCat(Init(), "--lora_rank=", GetParam(), " "); }
};
INSTANTIATE_TEST_SUITE_P(LoraRank, TuningTest, ::testing::Values(0, 4));

TEST_P(TuningTest, PackedChatsTrainAsOnTheCpu) {
  const Trained cpu = Train(Flags() + "--device=cpu --precision=fp32");
  for (const char* layout :
       {"--data_parallel=1", "--data_parallel=2 --shard_optimizer",
        "--data_parallel=2 --shard=parameters", "--data_parallel=1 --tensor_parallel=2",
        "--data_parallel=1 --pipeline=2 --schedule=zb_h1 --recompute=full"}) {
    SCOPED_TRACE(layout);
    const Trained run = Train(Flags() + "--device=cuda --precision=fp32 " + layout);
    ExpectSameRun(run, cpu, 1e-4);
    EXPECT_THAT(run.errors, HasSubstr("Sample:"));
  }
  for (const char* layout : {"", "--pipeline=2 --recompute=selective"}) {
    SCOPED_TRACE(layout);
    ExpectSameRun(Train(Flags() + "--device=cuda --precision=bf16 --data_parallel=1 " + layout),
                  cpu, 5e-2);
  }
}

TEST_P(TuningTest, ARunMovesBetweenTheCpuAndTheAccelerator) {
  const std::string flags = Flags() + "--precision=fp32 --data_parallel=1 ";
  const Trained first = Train(flags + "--device=cpu --steps=1");
  Train(flags + "--device=cuda --steps=3", "", first.out);
  ExpectSameRun(Train(flags + "--device=cpu", "", first.out), Train(flags + "--device=cpu"), 1e-4);
}

TEST(TrainTest, RecomputationRepeatsTheDropoutOfANewGpt2) {
  const std::string flags = absl::StrCat("--device=cuda --data_parallel=1 --precision=bf16 ",
                                         "--random_init --init=", ModelFolder(kGpt2).string());
  const Trained plain = Train(flags);
  ExpectSameRun(Train(flags + " --recompute=full"), plain, 5e-3);
  EXPECT_NE(Train(flags + " --dropout=0").Column("loss"), plain.Column("loss"));
}

TEST(TrainTest, DefaultsToBf16AndLargeMicrobatches) {
  const Trained run = Train(Init() + "--batch=64 --steps=1 --data_parallel=1");
  EXPECT_EQ(run.Option("precision"), "bf16");
  EXPECT_EQ(run.Option("microbatch"), 64);
}

TEST(TrainTest, AStepReadsFromTheDeviceOnce) {
  const auto reads = [](int steps) {
    const fs::path file = NewFolder() / "reads";
    Train(
        absl::StrCat(Init(),
                     "--layout=manual --data_parallel=1 --microbatch=2 --sample=0 --steps=", steps),
        absl::StrCat("BATON_TEST_READS='", file.string(), "'"));
    return json::parse(std::ifstream(file)).get<int>();
  };
  EXPECT_EQ(reads(5) - reads(2), 3);
}

// These need a machine of a given shape, so they use the simulated device even beside a GPU.
TEST(SimulatedMachineTest, EachGpuGetsAProcess) {
  const auto ranks = [](const std::string& flags) {
    const Trained run = Train(Init() + "--steps=1 --sample=0 " + flags,
                              "BATON_TEST_DEVICE=simulated BATON_TEST_DEVICE_COUNT=3");
    return run.Option("pipeline").get<int>() * run.Option("data_parallel").get<int>() *
           run.Option("tensor_parallel").get<int>();
  };
  EXPECT_EQ(ranks(""), 3);
  EXPECT_EQ(ranks("--layout=manual"), 3);
  EXPECT_EQ(ranks("--pipeline=2"), 2);
  EXPECT_EQ(ranks("--data_parallel=1"), 1);
  EXPECT_EQ(ranks("--ranks=2"), 2);
  EXPECT_EQ(ranks("--device=cpu"), 1);
}

TEST(SimulatedMachineTest, IdleReplicasAreAnnounced) {
  const auto errors = [](const std::string& flags) {
    return Train(Init() + "--steps=1 --sample=0 " + flags,
                 "BATON_TEST_DEVICE=simulated BATON_TEST_DEVICE_COUNT=3")
        .errors;
  };
  EXPECT_THAT(errors("--data_parallel=3 --microbatch=2"), HasSubstr("only 2 of the 3 replicas"));
  EXPECT_THAT(errors("--data_parallel=3 --microbatch=1"),
              ::testing::Not(HasSubstr("of the 3 replicas")));
}

constexpr char kSmallGpu[] = "BATON_TEST_DEVICE=simulated BATON_TEST_DEVICE_MEMORY=2000000";

TEST(SimulatedMachineTest, TheMicrobatchFitsASmallGpu) {
  for (const char* layout : {"auto", "manual"}) {
    SCOPED_TRACE(layout);
    const std::string flags = Init() + "--batch=64 --steps=1 --layout=" + layout;
    const Trained run = Train(flags, kSmallGpu);
    EXPECT_GT(run.Option("microbatch"), 1);
    EXPECT_LT(run.Option("microbatch"), 64);
    // Timing a link takes more than this whole GPU.
    if (layout == std::string("auto")) continue;
    const Trained shared = Train(flags + " --data_parallel=2", kSmallGpu);
    EXPECT_LT(shared.Option("microbatch"), run.Option("microbatch"));
  }
}

TEST(SimulatedMachineTest, RunningOutOfMemoryNamesTheRankAndTheFlags) {
  for (const char* layout : {"", "--data_parallel=2", "--recompute=full"}) {
    const Trained run =
        Attempt(Init() + "--layout=manual --batch=256 --microbatch=128 " + layout, kSmallGpu);
    EXPECT_EQ(run.exit_code, 1);
    EXPECT_THAT(run.errors, ContainsRegex("[Rr]ank [01] .*ran out of GPU memory.*--microbatch"));
    EXPECT_EQ(run.errors.find("--recompute=full") == std::string::npos,
              layout == std::string("--recompute=full"))
        << run.errors;
  }
}

TEST(GenerateTest, GivesTheTokensAndTheLossThatTheCpuDoes) {
  const std::string adapter = Train(Init() + "--device=cpu --lora_rank=4").out / "adapter";
  ASSERT_OK_AND_ASSIGN(auto cpu, LanguageModel::Open(Base(), {.adapter = adapter}));
  ASSERT_OK_AND_ASSIGN(const Dataset data,
                       Dataset::Open(Chats(), &*cpu.tokenizer(), {.context = 48, .pack = true}));
  const std::vector<int32_t> prompt = {0, 9, 2, 4, 5, 1, 0, 3, 2};
  const GenerateOptions options = {.max_tokens = 30, .temperature = 1, .seed = 3};
  ASSERT_OK_AND_ASSIGN(const auto tokens, cpu.Generate(prompt, options));
  ASSERT_OK_AND_ASSIGN(const Evaluation expected, cpu.Evaluate(*data.training));
  for (const std::string precision : {"fp32", "bf16"}) {
    ASSERT_OK_AND_ASSIGN(auto model,
                         LanguageModel::Open(Base(), {adapter, precision, Accelerator()}));
    ASSERT_OK_AND_ASSIGN(const auto generated, model.Generate(prompt, options));
    EXPECT_TRUE(precision == "fp32" ? generated == tokens : generated.size() == tokens.size());
    ASSERT_OK_AND_ASSIGN(const Evaluation evaluation, model.Evaluate(*data.training));
    EXPECT_NEAR(evaluation.loss / expected.loss, 1, precision == "fp32" ? 1e-4 : 1e-2);
  }
}

TEST(GenerateTest, RefusesPackedRowsForAFamilyWithoutAttention) {
  Architecture bigram = {.vocabulary = 16, .positions = 64, .depth = 1, .width = 8, .heads = 1};
  bigram.layers.Add("embedding", [] { return std::make_shared<nn::Embedding>(16, 8); });
  const auto head = [] {
    return std::make_shared<nn::Head>(8, 16, std::make_shared<nn::RmsNorm>(8, 1e-5));
  };
  bigram.layers.Add("head", head, {.reads = {"target"}});
  const fs::path folder = ModelFolder(R"({"model_type": "bigram"})");
  ASSERT_OK_AND_ASSIGN(const auto stack, module::Stack::Create(bigram.layers));
  ASSERT_OK(serialization::Save(serialization::StateOf(stack.parameters()),
                                folder / "model.safetensors"));
  const Family family = {.model_type = "bigram", .describe = [&](Config&) { return bigram; }};
  ASSERT_OK_AND_ASSIGN(auto model, LanguageModel::Open(folder, {.families = {family}}));
  for (const bool pack : {false, true}) {
    ASSERT_OK_AND_ASSIGN(const Dataset data, Dataset::Open(Chats(), &*model.tokenizer(),
                                                           {.context = 48, .pack = pack}));
    const absl::Status status = model.Evaluate(*data.training).status();
    EXPECT_EQ(status.code(), pack ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kOk)
        << status;
  }
}

module::Stack Build(const char* config) {
  const internal::Model model = internal::ReadModel(ModelFolder(config), BuiltInFamilies()).value();
  return module::Stack::Create(model.architecture.layers, {.device = Accelerator()}).value();
}

TEST(GenerateTest, KeepsCudnnFromPlanningForEachLength) {
  const module::Stack stack = Build(kLlama);
  const at::NoGradGuard no_gradients;
  const auto forward = [&](module::Values inputs) {
    EXPECT_FALSE(at::globalContext().userEnabledCuDNNSDP());
    return stack.Forward(dist::internal::AsInputs(std::move(inputs), Accelerator()));
  };
  EXPECT_OK(internal::TokenGenerator(stack, forward, {}).Generate({3, 4}, {.max_tokens = 2}));
  EXPECT_TRUE(at::globalContext().userEnabledCuDNNSDP());
}

void ForwardAndBackward(const module::Stack& stack, checkpoint::Mode mode, bool bf16, bool packed) {
  const at::Tensor tokens = at::randint(16, {3, 40}, at::kLong);
  const at::Tensor positions = at::arange(packed ? 40 : 0).remainder(7).repeat({3, 1});
  module::Values values = dist::internal::AsInputs(
      {{tokens}, {{"target", tokens.masked_fill(tokens.lt(5), -100)}, {"positions", positions}}},
      Accelerator());
  {
    const dist::internal::Autocast autocast(Accelerator().type(),
                                            bf16 ? std::optional(at::kBFloat16) : std::nullopt);
    for (int layer = 0; layer < stack.layers().size(); ++layer) {
      values = checkpoint::RunLayer(
          mode,
          [&stack, layer](module::Values in) {
            return stack.ForwardLayer(layer, std::move(in), 0);
          },
          std::move(values));
    }
  }
  internal::TokenLoss(values).sum.backward();
}

TEST(StepTest, ForwardAndBackwardNeverWaitForTheDevice) {
  for (const auto& [config, lora] : {std::pair(+kLlama, false), {kLlama, true}, {kGpt2, false}}) {
    const module::Stack stack = Build(config);
    for (int layer = 0; lora && layer < stack.layers().size(); ++layer) {
      for (const auto& module : stack.module(layer)->modules()) {
        if (auto* linear = dynamic_cast<nn::Linear*>(module.get())) linear->AddLora({.rank = 2});
      }
    }
    std::deque<module::GradientSink> sinks;
    for (const auto& item : stack.parameters()) sinks.emplace_back(item.value());
    // The first pass tries the device's kernels, and moves RoPE's frequencies.
    ForwardAndBackward(stack, checkpoint::Mode::kNone, /*bf16=*/true, /*packed=*/true);
    const testing::DeviceReads reads;
    for (const checkpoint::Mode mode : checkpoint::kModes) {
      for (const bool bf16 : {false, true}) {
        for (const bool packed : {false, true}) ForwardAndBackward(stack, mode, bf16, packed);
      }
    }
    EXPECT_EQ(reads.count(), 0) << reads;
    EXPECT_EQ(reads.blocking_uploads(), 0);
  }
}

}  // namespace
}  // namespace baton::lm

int main(int argc, char** argv) {
  if (const char* file = std::getenv("BATON_TEST_READS")) {
    const baton::testing::DeviceReads reads;
    const int code = baton::lm::TrainerMain(argc, argv, {});
    std::ofstream(file) << reads.count();
    return code;
  }
  if (std::getenv("BATON_TEST_AS_TRAINER") != nullptr) {
    return baton::lm::TrainerMain(argc, argv, {});
  }
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

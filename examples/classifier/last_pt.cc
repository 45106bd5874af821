#include "baton/examples/classifier/last_pt.h"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "baton/base/errors.h"
#include "baton/serialization/open.h"
#include "baton/serialization/sharded.h"

namespace baton::classifier {
namespace {

namespace fs = std::filesystem;
using serialization::Value;

const Value& At(const Value& file, const char* key) {
  if (const Value* value = file.Find(key)) return *value;
  throw std::invalid_argument(absl::StrCat("it has no '", key, "', so it is not a classifier's"));
}

// Writes the checkpoint, in format version 1 of docs/job.md, into the folder `checkpoints`.
absl::Status WriteCheckpoint(const fs::path& last_pt, const Digits& training,
                             const fs::path& checkpoints) {
  ABSL_ASSIGN_OR_RETURN(const Value file, serialization::Open(last_pt));
  const std::string images = Describe(training);
  std::string_view settings = At(file, "settings").as_string();
  int64_t batch = 0;
  if (!absl::ConsumePrefix(&settings, images + ", --batch=") ||
      !absl::SimpleAtoi(settings, &batch)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it is from ", At(file, "settings").ToString(), ", not '", images, "'; use another --out"));
  }
  // "0.weight.exp_avg" is the "exp_avg" of "0.weight".
  std::map<std::string, Value> states;
  int64_t updates = 0;
  for (const serialization::FlatTensor& named : Flatten(At(file, "optimizer"))) {
    const size_t dot = named.name.rfind('.');
    const std::string key = named.name.substr(dot + 1);
    states.try_emplace(named.name.substr(0, dot), Value::Dict())
        .first->second.Set(key, named.tensor);
    if (key != "step") continue;
    ABSL_ASSIGN_OR_RETURN(const at::Tensor step, named.tensor.Materialize());
    updates = step.item<int64_t>();
  }
  if (updates == 0) return absl::OkStatus();

  const int64_t epoch = training.labels.size(0);
  const int64_t samples = At(file, "epochs").as_int() * epoch +
                          std::min(At(file, "training_batches").as_int() * batch, epoch);
  const Value checkpoint = Value::Dict(
      {{"model", At(file, "model")},
       {"optimizer", Value::Dict({{"state", Value::Dict({states.begin(), states.end()})}})},
       // Adam's state is that of AdamW without weight decay.
       {"baton", Value::Dict({{"format_version", 1},
                              {"step", updates},
                              {"samples", samples},
                              {"lr", 1e-3},
                              {"optimizer", "AdamW"},
                              {"settings", Value::Dict({{"images", images}, {"seed", "0"}})}})}});
  const fs::path folder = checkpoints / absl::StrCat("step-", updates);
  ABSL_ASSIGN_OR_RETURN(const std::string receipt,
                        serialization::WriteShards(folder, /*rank=*/0, {}, checkpoint));
  return serialization::CommitShards(folder, {receipt});
}

absl::Status Convert(const fs::path& out, const Digits& training) {
  // A run that was killed in its first epoch left logs and the tracker's lock, but no state.
  const bool has_state = exists(out / "last.pt");
  if (out.empty() || exists(out / "checkpoints") || !(has_state || exists(out / ".tracker.lock"))) {
    return absl::OkStatus();
  }
  const fs::path partial = out / ".checkpoints.partial";
  if (has_state) {
    ABSL_RETURN_IF_ERROR(WriteCheckpoint(out / "last.pt", training, partial));
  }
  create_directories(partial);
  create_directories(out / "earlier_logs");
  for (const char* log : {"metrics.jsonl", "options.json", "tensorboard"}) {
    if (exists(out / log)) rename(out / log, out / "earlier_logs" / log);
  }
  // Last, so that a conversion which is killed begins again.
  rename(partial, out / "checkpoints");
  return absl::OkStatus();
}

}  // namespace

absl::Status ConvertLastPt(const fs::path& out, const Digits& training) {
  return base::Within("cannot resume from " + (out / "last.pt").string(),
                      base::Catching([&] { return Convert(out, training); }));
}

}  // namespace baton::classifier

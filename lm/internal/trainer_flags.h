// The trainer's own flags, beside those of //loop/job:flags. An absent value has a default that
// depends on the model or the data.
//
//   ABSL_ASSIGN_OR_RETURN(const TrainerFlags flags, ReadTrainerFlags(operands));
#ifndef BATON_LM_INTERNAL_TRAINER_FLAGS_H_
#define BATON_LM_INTERNAL_TRAINER_FLAGS_H_

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

struct TrainerFlags {
  bool lora() const { return lora_rank > 0 || !adapter.empty(); }

  std::string init;
  bool random_init = false;
  std::optional<int64_t> layers, width, heads, vocab;
  std::optional<double> dropout;

  std::filesystem::path data, valid_data;
  std::optional<int64_t> context;
  bool pack = true;
  bool shuffle = true;
  double valid_fraction = 0;
  std::optional<int64_t> valid_sequences;

  int64_t lora_rank = 0;
  std::optional<double> lora_alpha, lora_dropout;
  std::vector<std::string> lora_targets;
  std::string adapter;

  std::optional<int64_t> sample;
  at::ScalarType export_dtype = at::kFloat;

  // The value of each of these flags but `--init`, by name, for the run's options.json.
  std::map<std::string, std::string> as_text;
};

// Reads and checks the flags. `default_data` stands in for an empty `--data`. Every error is a
// usage error.
absl::StatusOr<TrainerFlags> ReadTrainerFlags(const std::vector<std::string>& operands,
                                              const std::filesystem::path& default_data);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_TRAINER_FLAGS_H_

// The trainer's command line.
//
//   ABSL_ASSIGN_OR_RETURN(const Settings settings, ReadFlags());
#ifndef BATON_EXAMPLES_GPT_FLAGS_H_
#define BATON_EXAMPLES_GPT_FLAGS_H_

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "baton/dist/world.h"
#include "baton/examples/gpt/model.h"
#include "baton/loop/job/options.h"
#include "nlohmann/json.hpp"

namespace gpt {

struct Settings {
  Config model;
  nlohmann::json init_config = nlohmann::json::object();  // The config.json of `--init`.

  std::filesystem::path data;
  int64_t context = 0;
  bool shuffle = true;
  double valid_fraction = 0;
  int64_t valid_sequences = 0;
  double weight_decay = 0;
  int64_t sample = 0;

  std::optional<int> data_parallel;
  int threads = 0;
  baton::dist::WorldOptions world;
  baton::loop::JobOptions job;  // Less what depends on the data and the weights.
};

// Checks the parsed flags, each alone and against the config.json of `--init`, and fills in the
// defaults, which differ for fine-tuning.
absl::StatusOr<Settings> ReadFlags();

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_FLAGS_H_

// Prints the 8 likeliest tokens after the ids 1, 2 and 3, from a Hugging Face folder or Hub name.
#include <cstdint>
#include <iostream>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "baton/lm/language_model.h"

namespace {

absl::Status Continue(const char* name) {
  ABSL_ASSIGN_OR_RETURN(auto model, baton::lm::LanguageModel::Open(name));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> ids,
                        model.Generate({1, 2, 3}, {.max_tokens = 8}));
  std::cout << absl::StrJoin(ids, " ") << "\n";
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? Continue(argv[1]) : absl::InvalidArgumentError("usage: generate MODEL");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

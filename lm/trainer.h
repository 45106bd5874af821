// The language-model trainer as a library: a whole program's `main`, with the flags of docs/lm.md.
// Linking it defines those Abseil flags.
//
//   int main(int argc, char** argv) {
//     lm::TrainerProgram program;
//     program.families.push_back(MyFamily());
//     return lm::TrainerMain(argc, argv, program);
//   }
#ifndef BATON_LM_TRAINER_H_
#define BATON_LM_TRAINER_H_

#include <filesystem>
#include <string>
#include <vector>

#include "baton/lm/models/family.h"

namespace baton::lm {

struct TrainerProgram {
  // The start of `--help`.
  std::string usage = "Trains or fine-tunes a language model over several processes.";
  // What `--init` may be. Without that flag the model is a "gpt2".
  std::vector<Family> families = BuiltInFamilies();
  // The defaults of `--data` and `--pipeline`.
  std::filesystem::path data;
  int pipeline = 1;
  // Whether `--precision`, `--microbatch` and the layout default to what is fastest for the model
  // and the machine. Otherwise they are fp32, 4 or with `--init` 1, and `--layout=manual`.
  bool choose_fastest = true;
  // Whether the tokenizer may have more ids than the model, so long as the data uses none of them.
  bool allow_larger_tokenizer = false;
};

// Starts the ranks, or joins a launcher's job as one of them. Returns the exit status.
int TrainerMain(int argc, char** argv, const TrainerProgram& program);

}  // namespace baton::lm

#endif  // BATON_LM_TRAINER_H_

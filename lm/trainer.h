// The language-model trainer as a library: a whole program's `main`, with the flags of docs/lm.md.
// Use it to train a model family of your own, or to change the defaults. Linking it defines those
// Abseil flags.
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

// What a program can change about the trainer.
struct TrainerProgram {
  // The text at the start of `--help`.
  std::string usage = "Trains or fine-tunes a language model over several processes.";
  // The families that the model of `--init` may belong to. Without that flag, the model is a new
  // one of the family "gpt2".
  std::vector<Family> families = BuiltInFamilies();
  // The defaults of `--data` and `--pipeline`.
  std::filesystem::path data;
  int pipeline = 1;
  // Whether `--precision`, `--microbatch` and the layout default to what is fastest for the model
  // and the machine. Otherwise the defaults are `--precision=fp32`, `--layout=manual`, and
  // `--microbatch=4`, or 1 with `--init`.
  bool choose_fastest = true;
  // Whether the tokenizer may have more ids than the model, so long as the data uses none of them.
  bool allow_larger_tokenizer = false;
};

// Parses the command line, trains the model, and exports it to the run's folder. It starts the
// ranks itself, or under a launcher joins the job as one rank.
//
// Errors are printed to stderr. Returns the exit status for `main`: 0 when done, 2 on bad usage, 1
// on any other failure, and 130 or 143 after a clean stop on a signal.
int TrainerMain(int argc, char** argv, const TrainerProgram& program);

}  // namespace baton::lm

#endif  // BATON_LM_TRAINER_H_

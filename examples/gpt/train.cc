// Trains or fine-tunes GPT-2 over several processes: the language-model trainer, with one family
// and its own defaults.

#include <filesystem>
#include <system_error>
#include <vector>

#include "baton/lm/trainer.h"

int main(int argc, char** argv) {
  baton::lm::TrainerProgram program;
  program.usage = R"(Trains or fine-tunes GPT-2 over several processes.

  train
  train --data=book.txt --out=runs/book --steps=2000
  train --data=book.txt --init=distilbert/distilgpt2

The default data is LibTorch's c10 headers.)";
  std::erase_if(program.families, [](const auto& family) { return family.model_type != "gpt2"; });
  std::error_code unknown;
  program.data =
      std::filesystem::read_symlink("/proc/self/exe", unknown).replace_filename("c10.txt");
  program.pipeline = 2;
  program.choose_fastest = false;
  program.allow_larger_tokenizer = true;
  return baton::lm::TrainerMain(argc, argv, program);
}

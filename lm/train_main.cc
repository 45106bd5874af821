// Trains or fine-tunes a language model of any built-in family.

#include "baton/lm/trainer.h"

int main(int argc, char** argv) {
  baton::lm::TrainerProgram program;
  program.usage += R"(

  train --init=HuggingFaceTB/SmolLM2-135M-Instruct --data=chats.jsonl --lora_rank=8 --out=runs/a
  train --init=Llama-3.2-1B/ --data=books/ --pipeline=2 --steps=1000 --out=runs/b)";
  return baton::lm::TrainerMain(argc, argv, program);
}

// Puts a model in evaluation mode for a scope, and then restores each submodule's own mode.
//
//   const EvaluationMode evaluating(model);
#ifndef BATON_MODULE_INTERNAL_EVALUATION_MODE_H_
#define BATON_MODULE_INTERNAL_EVALUATION_MODE_H_

#include <torch/nn/module.h>

#include <memory>
#include <utility>
#include <vector>

namespace baton::module::internal {

class EvaluationMode {
 public:
  // `model` must outlive this guard.
  explicit EvaluationMode(torch::nn::Module& model)
      : model_(model), was_training_(model.is_training()) {
    for (const auto& part : model.modules(/*include_self=*/false)) {
      parts_.emplace_back(part, part->is_training());
    }
    model.eval();
  }
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;

  ~EvaluationMode() {
    model_.train(was_training_);
    // Parents come first, and `train` also sets their children.
    for (const auto& [part, was_training] : parts_) {
      if (part->is_training() != was_training) part->train(was_training);
    }
  }

 private:
  torch::nn::Module& model_;
  bool was_training_;
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> parts_;
};

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_EVALUATION_MODE_H_

#include "baton/module/wrapper.h"

namespace baton::module {

WrapperBase::WrapperBase(std::shared_ptr<torch::nn::Module> inner) : inner_(std::move(inner)) {
  TORCH_CHECK(inner_ != nullptr, "cannot wrap a null module");
  Refresh();
}

void WrapperBase::Refresh() {
  if (auto* wrapper = dynamic_cast<WrapperBase*>(inner_.get())) wrapper->Refresh();
  inner_->name();  // A module works out its name on first use, and this one's is to be copied.
  torch::nn::Module::operator=(*inner_);
}

void WrapperBase::train(bool on) { inner_->train(on); }

void WrapperBase::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  inner_->to(device, dtype, non_blocking);
  Refresh();
}

void WrapperBase::to(torch::Dtype dtype, bool non_blocking) {
  inner_->to(dtype, non_blocking);
  Refresh();
}

void WrapperBase::to(torch::Device device, bool non_blocking) {
  inner_->to(device, non_blocking);
  Refresh();
}

void WrapperBase::load(torch::serialize::InputArchive& archive) {
  inner_->load(archive);
  Refresh();
}

bool IsWrapped(const torch::nn::Module& module) {
  return dynamic_cast<const WrapperBase*>(&module) != nullptr;
}

torch::nn::Module& Unwrap(torch::nn::Module& module) {
  const auto* wrapper = dynamic_cast<const WrapperBase*>(&module);
  return wrapper == nullptr ? module : Unwrap(*wrapper->inner_module());
}

const torch::nn::Module& Unwrap(const torch::nn::Module& module) {
  const torch::nn::Module* inner = &module;
  while (const auto* wrapper = dynamic_cast<const WrapperBase*>(inner)) {
    inner = wrapper->inner_module().get();
  }
  return *inner;
}

}  // namespace baton::module

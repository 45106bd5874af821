// What LibTorch's C++ side makes: the files of its own pickler, and tensors in memory.
#include <ATen/Functions.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/serialize.h>

#include <filesystem>
#include <string>
#include <vector>

#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/serialization/open.h"

namespace baton::serialization {
namespace {

using ::baton::testing::NewFolder;

template <typename T>
absl::StatusOr<Value> SaveAndOpen(const T& value) {
  const std::filesystem::path path = NewFolder() / "saved.pt";
  torch::save(value, path.string());
  EXPECT_OK(Verify(path));
  return Open(path);
}

void ExpectSame(const LazyTensor& lazy, const at::Tensor& wanted) {
  SCOPED_TRACE(lazy.ToString());
  ASSERT_OK_AND_ASSIGN(const at::Tensor got, lazy.Materialize());
  ASSERT_EQ(got.scalar_type(), wanted.scalar_type());
  ASSERT_EQ(got.layout(), wanted.layout());
  ASSERT_EQ(got.sizes(), wanted.sizes());
  EXPECT_EQ(got.requires_grad(), wanted.requires_grad());
  const auto bytes = [](const at::Tensor& tensor) {
    const at::Tensor dense = tensor.is_quantized() ? tensor.dequantize() : tensor.to_dense();
    return dense.detach().contiguous().view({-1}).view(at::kByte);
  };
  EXPECT_TRUE(bytes(got).equal(bytes(wanted)));
}

void ExpectSame(const absl::StatusOr<Value>& root, const std::vector<at::Tensor>& wanted) {
  ASSERT_OK(root);
  const std::vector<FlatTensor> found = Flatten(*root);
  ASSERT_EQ(found.size(), wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) ExpectSame(found[i].tensor, wanted[i]);
}

TEST(TorchSave, ATensor) {
  const at::Tensor tensor = at::randn({3, 4}).t();
  ExpectSame(SaveAndOpen(tensor), {tensor});
  const std::vector<char> bytes = torch::pickle_save(tensor);
  const std::filesystem::path path = NewFolder() / "pickled.pt";
  ASSERT_OK(base::WriteFile(path, std::string(bytes.begin(), bytes.end())));
  ExpectSame(Open(path), {tensor});
}

TEST(TorchSave, AVectorOfEveryDtype) {
  std::vector<at::Tensor> tensors;
  for (const at::ScalarType dtype :
       {at::kFloat, at::kBFloat16, at::kLong, at::kBool, at::kUInt16, at::kUInt32, at::kUInt64,
        at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kComplexHalf, at::kComplexDouble}) {
    tensors.push_back(at::randint(2, {2, 16}, at::kByte).view(dtype));
  }
  ExpectSame(SaveAndOpen(tensors), tensors);
}

TEST(TorchSave, SparseAndQuantizedTensors) {
  const at::Tensor matrix = at::randn({4, 5}).relu();
  const std::vector<at::Tensor> tensors = {
      matrix.to_sparse(), matrix.to_sparse().requires_grad_(), matrix.to_sparse_csr(),
      at::quantize_per_tensor(matrix, 0.1, 3, at::kQUInt8),
      at::quantize_per_channel(matrix, at::rand({4}, at::kDouble) + 0.1, at::arange(4), 0,
                               at::kQInt8)};
  ExpectSame(SaveAndOpen(tensors), tensors);
}

TEST(TorchSave, AModuleAndItsOptimizer) {
  torch::nn::Sequential model(torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3));
  torch::optim::Adam optimizer(model->parameters());
  model->forward(at::randn({4, 2})).pow(3).sum().backward();
  optimizer.step();

  ASSERT_OK_AND_ASSIGN(const Value module, SaveAndOpen(model));
  auto named = model->named_parameters();
  named.update(model->named_buffers());
  EXPECT_EQ(Flatten(module).size(), named.size());
  for (const FlatTensor& found : Flatten(module)) ExpectSame(found.tensor, named[found.name]);

  // LibTorch files a parameter's state under the parameter's address.
  ASSERT_OK_AND_ASSIGN(const Value saved, SaveAndOpen(optimizer));
  for (const auto& [address, state] : optimizer.state()) {
    const std::string key = std::to_string(reinterpret_cast<uintptr_t>(address));
    const Value* average = saved.FindPath({"state", key, "exp_avg"});
    ASSERT_NE(average, nullptr) << saved;
    ExpectSame(average->tensor(), dynamic_cast<torch::optim::AdamParamState&>(*state).exp_avg());
  }
}

TEST(InMemory, ATensorWithFloatZeroPointsIsCopied) {
  for (const at::ScalarType dtype : {at::kQUInt8, at::kQUInt4x2}) {
    const at::Tensor tensor =
        at::quantize_per_channel(at::rand({4, 6}), at::rand({4}) + 0.1, at::rand({4}), 0, dtype);
    ExpectSame(LazyTensor(tensor), tensor);
    EXPECT_FALSE(LazyTensor(tensor).Materialize().value_or(tensor).is_alias_of(tensor));
  }
}

}  // namespace
}  // namespace baton::serialization

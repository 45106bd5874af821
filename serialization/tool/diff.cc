#include "baton/serialization/tool/diff.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/isclose.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/base/units.h"
#include "baton/loop/late_progress.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/tool/listing.h"

namespace baton::serialization::internal {
namespace {

constexpr int64_t kBlockElements = 1 << 20;

using Leaves = std::vector<std::pair<std::string, Value>>;

void AddLeaves(const Value& value, const std::string& name, bool root, Leaves& leaves) {
  const std::vector<Value::Entry> children = value.Children();
  if (value.kind() == Value::Kind::kSet || (children.empty() && !(root && value.is_dict()))) {
    leaves.emplace_back(name, value);
    for (const auto& [key, held] : TensorAttributes(value)) {
      AddLeaves(held, root ? KeyName(key) : absl::StrCat(name, ".", KeyName(key)), false, leaves);
    }
    return;
  }
  for (const auto& [key, child] : children) {
    AddLeaves(child, root ? KeyName(key) : absl::StrCat(name, ".", KeyName(key)), false, leaves);
  }
}

bool SameLeaf(const Value& a, const Value& b) {
  if (a.is_float() && b.is_float() && std::isnan(a.as_float())) return std::isnan(b.as_float());
  if (a.kind() != Value::Kind::kSet || b.kind() != Value::Kind::kSet) return a == b;
  // Python's order of a set changes from run to run.
  Value members = Value::Dict();
  for (const Value& item : a.items()) members.Set(item, {});
  return a.size() == b.size() &&
         std::ranges::all_of(b.items(), [&](const Value& v) { return members.Find(v) != nullptr; });
}

absl::StatusOr<at::Tensor> ReadDense(const LazyTensor& tensor) {
  ABSL_ASSIGN_OR_RETURN(at::Tensor data, tensor.Materialize());
  data = data.detach();
  if (data.is_quantized()) data = data.dequantize();
  if (data.layout() != at::kStrided) data = data.to_dense();
  return data.resolve_conj().resolve_neg().clone(at::MemoryFormat::Contiguous).view({-1});
}

// LibTorch cannot convert the types that pack several values in a byte, or that give bits no
// meaning.
bool IsPacked(at::ScalarType type) {
  return type == at::kFloat4_e2m1fn_x2 || c10::isBitsType(type) ||
         (type >= at::kUInt1 && type <= at::kUInt7) || (type >= at::kInt1 && type <= at::kInt7);
}

// A row for each element of `flat`: its value, the two of a float4 pair, or else its bytes.
at::Tensor Numbers(const at::Tensor& flat, at::ScalarType wide) {
  if (!IsPacked(flat.scalar_type())) return flat.to(wide).unsqueeze(1);
  const at::Tensor bytes = flat.view(at::kByte).view({flat.numel(), -1});
  if (flat.scalar_type() != at::kFloat4_e2m1fn_x2) return bytes.to(wide);
  // E2M1 is a sign bit above the index of one of these.
  const at::Tensor magnitudes = at::tensor({0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0});
  const at::Tensor codes = at::cat({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, 1);
  return at::cat({magnitudes, magnitudes.neg()}).take(codes.to(at::kLong));
}

class Comparer {
 public:
  Comparer(const Tolerance& tolerance, int64_t total_bytes)
      : tolerance_(tolerance), progress_("Comparing", total_bytes) {}

  // Describes how the two leaves differ, or returns "" if they are the same.
  absl::StatusOr<std::string> Compare(const Value& a, const Value& b) {
    const auto both = [&] { return absl::StrCat(a.ToString(80), " against ", b.ToString(80)); };
    if (!a.is_tensor() || !b.is_tensor()) return SameLeaf(a, b) ? "" : both();
    const LazyTensor& x = a.tensor();
    const LazyTensor& y = b.tensor();
    if (x.shape() != y.shape() || x.has_data() != y.has_data()) return both();
    const bool convertible = !exact() && !IsPacked(x.dtype()) && !IsPacked(y.dtype());
    if (x.dtype() != y.dtype() && !convertible) return both();
    if (!x.has_data() || x.numel() == 0) return "";
    differing_ = 0;
    largest_ = 0;
    ABSL_RETURN_IF_ERROR(CompareInBlocks(x, y));
    if (differing_ == 0) return "";
    return absl::StrCat(base::FormatCount(differing_), " of ", base::FormatCount(x.numel()),
                        " elements differ, by up to ", largest_);
  }

 private:
  bool exact() const { return tolerance_.absolute == 0 && tolerance_.relative == 0; }

  absl::Status CompareInBlocks(const LazyTensor& x, const LazyTensor& y) {
    const auto divisible = [](const LazyTensor& t) {
      return t.layout() == at::kStrided && !t.is_quantized();
    };
    if (x.numel() <= kBlockElements || !divisible(x) || !divisible(y)) return CompareWhole(x, y);
    int64_t dim = 0;
    while (x.shape()[dim] == 1) ++dim;
    const int64_t size = x.shape()[dim];
    const int64_t step = std::max<int64_t>(1, kBlockElements / (x.numel() / size));
    for (int64_t start = 0; start < size; start += step) {
      ABSL_ASSIGN_OR_RETURN(const LazyTensor left,
                            x.Narrow(dim, start, std::min(step, size - start)));
      ABSL_ASSIGN_OR_RETURN(const LazyTensor right, y.Narrow(dim, start, left.shape()[dim]));
      ABSL_RETURN_IF_ERROR(CompareInBlocks(left, right));
    }
    return absl::OkStatus();
  }

  absl::Status CompareWhole(const LazyTensor& x, const LazyTensor& y) {
    ABSL_ASSIGN_OR_RETURN(const at::Tensor left, ReadDense(x));
    ABSL_ASSIGN_OR_RETURN(const at::Tensor right, ReadDense(y));
    progress_.Update(done_bytes_ += x.nbytes());
    if (left.dtype() == right.dtype() &&
        std::memcmp(left.const_data_ptr(), right.const_data_ptr(), left.nbytes()) == 0) {
      return absl::OkStatus();
    }
    const auto wide = left.is_complex() || right.is_complex() ? at::kComplexDouble : at::kDouble;
    const at::Tensor p = Numbers(left, wide);
    const at::Tensor q = Numbers(right, wide);
    const auto bytes = [](const at::Tensor& t) { return t.view(at::kByte).view({t.numel(), -1}); };
    const at::Tensor differs =
        exact() ? bytes(left).ne(bytes(right)).any(1)
                : at::isclose(p, q, tolerance_.relative, tolerance_.absolute, /*equal_nan=*/true)
                      .logical_not()
                      .any(1);
    differing_ += differs.sum().item<int64_t>();
    const auto gap = p.sub(q).abs().amax(1).where(differs, 0).max().item<double>();
    if (std::isnan(gap) || gap > largest_) largest_ = gap;
    return absl::OkStatus();
  }

  Tolerance tolerance_;
  loop::internal::LateProgress progress_;
  int64_t done_bytes_ = 0;
  int64_t differing_ = 0;
  double largest_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<Difference>> Diff(const Value& a, const Value& b,
                                             const Tolerance& tolerance) {
  Leaves first;
  Leaves second;
  AddLeaves(a, "", /*root=*/true, first);
  AddLeaves(b, "", /*root=*/true, second);
  // Two paths can join to one name; such leaves are paired in order.
  absl::flat_hash_map<std::string, std::vector<const Value*>> unpaired;
  for (const auto& [name, value] : std::views::reverse(second)) unpaired[name].push_back(&value);

  Comparer comparer(tolerance, DataBytes(a));
  std::vector<Difference> differences;
  for (const auto& leaf : first) {
    const std::string& name = leaf.first;
    std::vector<const Value*>& others = unpaired[name];
    if (others.empty()) {
      differences.push_back({name, "only in the first"});
      continue;
    }
    const absl::StatusOr<std::string> what =
        base::Catching([&] { return comparer.Compare(leaf.second, *others.back()); });
    ABSL_RETURN_IF_ERROR(base::Within(Printable(name), what.status()));
    others.pop_back();
    if (!what->empty()) differences.push_back({name, *what});
  }
  for (const auto& [name, value] : second) {
    std::vector<const Value*>& others = unpaired[name];
    if (others.empty()) continue;
    others.pop_back();
    differences.push_back({name, "only in the second"});
  }
  return differences;
}

}  // namespace baton::serialization::internal

#include "baton/serialization/write/torch_archive.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/dtypes.h"
#include "baton/serialization/write/pickler.h"
#include "baton/serialization/write/zip_writer.h"

namespace baton::serialization::internal {
namespace {

constexpr std::string_view kUtils = "torch._utils";

// Returns the dtype's storage class, or "" for the newer dtypes, which PyTorch saves in untyped
// storages.
std::string_view StorageClass(at::ScalarType dtype) {
  const auto row = std::ranges::find(AllDtypes(), dtype, &DtypeNames::dtype);
  return row == AllDtypes().end() ? "" : row->storage;
}

std::string_view SparseLayoutName(at::Layout layout) {
  switch (layout) {
    case at::kSparseCsr:
      return "torch.sparse_csr";
    case at::kSparseCsc:
      return "torch.sparse_csc";
    case at::kSparseBsr:
      return "torch.sparse_bsr";
    case at::kSparseBsc:
      return "torch.sparse_bsc";
    default:
      return "torch.sparse_coo";
  }
}

// A storage that has been written.
struct Record {
  int64_t key;
  int64_t bytes;
};

// The run of a storage's elements that its views reach.
struct Extent {
  LazyTensor first;
  int64_t begin;
  int64_t end;
  bool several_views = false;
  std::optional<Record> record;
};

// Writes each storage when the pickle first names it, and the pickle last, so that a tensor that
// must be read whole to be described is read once and then let go.
class Archive {
 public:
  Archive(Output& output, Tally& tally) : zip_(output), tally_(tally) {}

  void FindExtents(const Value& value);
  absl::Status Push(const Value& value);
  absl::Status PushRowMajor(const LazyTensor& tensor, bool requires_grad);
  absl::StatusOr<uint32_t> Finish();

 private:
  // PyTorch cannot load views of one storage with different dtypes, so each dtype gets its own.
  using StorageKey = std::pair<const void*, at::ScalarType>;

  absl::Status PushAll(std::span<const Value> values);
  absl::Status PushDict(const Value& dict);
  void PushGlobal(std::string_view dotted);
  void PushText(const Value& text);
  absl::Status PushTensor(const LazyTensor& tensor);
  absl::Status PushData(const LazyTensor& tensor, bool requires_grad);
  absl::Status PushSparse(const at::Tensor& tensor);
  absl::Status PushQuantized(const at::Tensor& tensor);
  void PushView(const LazyTensor& tensor, const Record& record, int64_t offset,
                at::IntArrayRef strides, bool requires_grad);
  void PushStorage(const Record& record, at::ScalarType dtype);
  void PushNoHooks() { pickler_.Global("collections", "OrderedDict").EmptyTuple().Reduce(); }
  absl::StatusOr<Record> WriteRecord(const LazyTensor& elements);

  ZipWriter zip_;
  Tally& tally_;
  Pickler pickler_;
  int64_t records_ = 0;
  absl::flat_hash_map<StorageKey, Extent> extents_;
  // The pickle's memo indices of tensors and long texts, by address. The root keeps them alive.
  absl::flat_hash_map<const void*, uint32_t> memos_;
};

void Archive::FindExtents(const Value& value) {
  // Unlike `Flatten`, this also finds tensors that are keys, as in a pickled optimizer's state.
  for (const Value& item : value.items()) FindExtents(item);
  for (const auto& [key, item] : value.entries()) {
    FindExtents(key);
    FindExtents(item);
  }
  if (!value.is_tensor()) return;
  const LazyTensor& tensor = value.tensor();
  if (tensor.storage_id() == nullptr || tensor.numel() == 0) return;
  const int64_t begin = tensor.storage_offset();
  int64_t end = begin + 1;
  for (size_t d = 0; d < tensor.shape().size(); ++d) {
    end += (tensor.shape()[d] - 1) * tensor.strides()[d];
  }
  const StorageKey key(tensor.storage_id(), tensor.dtype());
  Extent& extent =
      extents_.try_emplace(key, Extent{.first = tensor, .begin = begin, .end = end}).first->second;
  extent.several_views |= &extent.first.spec() != &tensor.spec();
  extent.begin = std::min(extent.begin, begin);
  extent.end = std::max(extent.end, end);
}

absl::Status Archive::Push(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kNone:
      pickler_.None();
      break;
    case Value::Kind::kBool:
      pickler_.Bool(value.as_bool());
      break;
    case Value::Kind::kInt:
      pickler_.Int(value.as_int());
      break;
    case Value::Kind::kBigInt:
      pickler_.Long(value.as_string());
      break;
    case Value::Kind::kFloat:
      pickler_.Float(value.as_float());
      break;
    case Value::Kind::kString:
    case Value::Kind::kBytes:
      PushText(value);
      break;
    case Value::Kind::kGlobal:
      PushGlobal(value.as_string());
      break;
    case Value::Kind::kList:
      pickler_.EmptyList().Mark();
      ABSL_RETURN_IF_ERROR(PushAll(value.items()));
      pickler_.Appends();
      break;
    case Value::Kind::kTuple:
      pickler_.Mark();
      ABSL_RETURN_IF_ERROR(PushAll(value.items()));
      pickler_.Tuple();
      break;
    case Value::Kind::kSet:
      pickler_.Global("builtins", "set").Mark().Mark();
      ABSL_RETURN_IF_ERROR(PushAll(value.items()));
      pickler_.Tuple().Tuple().Reduce();
      break;
    case Value::Kind::kDict:
      return PushDict(value);
    case Value::Kind::kTensor:
      return PushTensor(value.tensor());
    case Value::Kind::kObject:
      PushGlobal(value.object().type);
      pickler_.Mark();
      ABSL_RETURN_IF_ERROR(PushAll(value.object().arguments));
      pickler_.Tuple().Reduce();
      break;
  }
  return absl::OkStatus();
}

absl::Status Archive::PushAll(std::span<const Value> values) {
  for (const Value& value : values) ABSL_RETURN_IF_ERROR(Push(value));
  return absl::OkStatus();
}

absl::Status Archive::PushDict(const Value& dict) {
  const InertObject* subclass = dict.instance().is_object() ? &dict.instance().object() : nullptr;
  // Older versions of `weights_only` fill a Counter only from its argument.
  const bool as_argument = subclass != nullptr && subclass->type == "collections.Counter";
  if (subclass != nullptr) PushGlobal(subclass->type);
  if (as_argument) pickler_.Mark();
  subclass != nullptr && !as_argument ? pickler_.EmptyTuple().Reduce() : pickler_.EmptyDict();
  pickler_.Mark();
  for (const auto& [key, item] : dict.entries()) {
    ABSL_RETURN_IF_ERROR(Push(key));
    ABSL_RETURN_IF_ERROR(Push(item));
  }
  pickler_.SetItems();
  if (as_argument) pickler_.Tuple().Reduce();
  if (subclass == nullptr || subclass->state.is_none()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(Push(subclass->state));
  pickler_.Build();
  return absl::OkStatus();
}

void Archive::PushGlobal(std::string_view dotted) {
  const size_t dot = dotted.rfind('.');
  if (IsLayoutName(dotted.substr(dot + 1))) {
    pickler_.Global("torch.serialization", "_get_layout").Mark().Word(dotted).Tuple().Reduce();
  } else {
    pickler_.Global(dotted.substr(0, dot), dotted.substr(dot + 1));
  }
}

void Archive::PushText(const Value& text) {
  const std::string& contents = text.as_string();
  if (const auto known = memos_.find(&contents); known != memos_.end()) {
    pickler_.Get(known->second);
    return;
  }
  text.is_string() ? pickler_.String(contents) : pickler_.Bytes(contents);
  // A small pickle can name one long text a million times.
  if (contents.size() >= 64) memos_[&contents] = pickler_.Put();
}

absl::Status Archive::PushTensor(const LazyTensor& tensor) {
  if (const auto known = memos_.find(&tensor.spec()); known != memos_.end()) {
    pickler_.Get(known->second);
    return absl::OkStatus();
  }
  if (tensor.is_parameter()) {
    pickler_.Global(kUtils, "_rebuild_parameter").Mark();
    ABSL_RETURN_IF_ERROR(PushData(tensor, /*requires_grad=*/false));
    pickler_.Bool(tensor.requires_grad());
    PushNoHooks();
    pickler_.Tuple().Reduce();
  } else {
    ABSL_RETURN_IF_ERROR(PushData(tensor, tensor.requires_grad()));
  }
  memos_[&tensor.spec()] = pickler_.Put();
  return absl::OkStatus();
}

absl::Status Archive::PushData(const LazyTensor& tensor, bool requires_grad) {
  if (!tensor.has_data()) {
    pickler_.Global(kUtils, "_rebuild_meta_tensor_no_storage").Mark();
    pickler_.Global("torch", DtypeName(tensor.dtype())).Ints(tensor.shape());
    pickler_.Ints(tensor.strides()).Bool(requires_grad).Tuple().Reduce();
    return absl::OkStatus();
  }
  if (!IsDense(tensor)) {
    const at::Tensor* held = tensor.in_memory();
    ABSL_ASSIGN_OR_RETURN(const at::Tensor whole, held != nullptr
                                                      ? absl::StatusOr<at::Tensor>(*held)
                                                      : tensor.Materialize());
    return tensor.is_quantized() ? PushQuantized(whole) : PushSparse(whole.detach());
  }
  const auto found = extents_.find(StorageKey(tensor.storage_id(), tensor.dtype()));
  if (found == extents_.end() || tensor.numel() == 0) return PushRowMajor(tensor, requires_grad);
  Extent& extent = found->second;
  const int64_t length = extent.end - extent.begin;
  // For a lone view with gaps, such as one column of a matrix, write only its own elements.
  if (!extent.several_views && length > tensor.numel()) return PushRowMajor(tensor, requires_grad);
  if (!extent.record) {
    ABSL_ASSIGN_OR_RETURN(const LazyTensor run, tensor.Storage().Narrow(0, extent.begin, length));
    ABSL_ASSIGN_OR_RETURN(extent.record, WriteRecord(run));
  }
  PushView(tensor, *extent.record, tensor.storage_offset() - extent.begin, tensor.strides(),
           requires_grad);
  return absl::OkStatus();
}

absl::Status Archive::PushRowMajor(const LazyTensor& tensor, bool requires_grad) {
  ABSL_ASSIGN_OR_RETURN(const Record record, WriteRecord(tensor));
  PushView(tensor, record, 0, c10::contiguous_strides(tensor.shape()), requires_grad);
  return absl::OkStatus();
}

absl::Status Archive::PushSparse(const at::Tensor& tensor) {
  const at::Layout layout = tensor.layout();
  std::vector<at::Tensor> parts;
  if (layout == at::kSparse) {
    parts = {tensor._indices(), tensor._values()};
  } else if (layout == at::kSparseCsr || layout == at::kSparseBsr) {
    parts = {tensor.crow_indices(), tensor.col_indices(), tensor.values()};
  } else {
    parts = {tensor.ccol_indices(), tensor.row_indices(), tensor.values()};
  }
  pickler_.Global(kUtils, "_rebuild_sparse_tensor").Mark();
  PushGlobal(SparseLayoutName(layout));
  pickler_.Mark();
  for (const at::Tensor& part : parts) ABSL_RETURN_IF_ERROR(PushRowMajor(LazyTensor(part), false));
  pickler_.Global("torch", "Size").Mark().Ints(tensor.sizes()).Tuple().Reduce();
  if (layout == at::kSparse) pickler_.Bool(tensor.is_coalesced());
  pickler_.Tuple().Tuple().Reduce();
  return absl::OkStatus();
}

absl::Status Archive::PushQuantized(const at::Tensor& tensor) {
  // Write the storage as raw bytes, because some dtypes pack several elements into one byte.
  const at::Tensor bytes =
      at::empty({0}, at::device(tensor.device()).dtype(at::kByte)).set_(tensor.storage());
  ABSL_ASSIGN_OR_RETURN(const Record record, WriteRecord(LazyTensor(bytes)));
  pickler_.Global(kUtils, "_rebuild_qtensor").Mark();
  PushStorage(record, tensor.scalar_type());
  pickler_.Int(tensor.storage_offset()).Ints(tensor.sizes()).Ints(tensor.strides()).Mark();
  if (tensor.qscheme() == at::kPerTensorAffine) {
    pickler_.Global("torch", "per_tensor_affine")
        .Float(tensor.q_scale())
        .Int(tensor.q_zero_point());
  } else {
    // Zero points that are floats select the other per-channel scheme.
    pickler_.Global("torch", "per_channel_affine");
    ABSL_RETURN_IF_ERROR(PushRowMajor(LazyTensor(tensor.q_per_channel_scales()), false));
    ABSL_RETURN_IF_ERROR(PushRowMajor(LazyTensor(tensor.q_per_channel_zero_points()), false));
    pickler_.Int(tensor.q_per_channel_axis());
  }
  pickler_.Tuple().Bool(false);
  PushNoHooks();
  pickler_.Tuple().Reduce();
  return absl::OkStatus();
}

void Archive::PushView(const LazyTensor& tensor, const Record& record, int64_t offset,
                       at::IntArrayRef strides, bool requires_grad) {
  const bool typed = !StorageClass(tensor.dtype()).empty();
  pickler_.Global(kUtils, typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3").Mark();
  PushStorage(record, tensor.dtype());
  pickler_.Int(offset).Ints(tensor.shape()).Ints(strides).Bool(requires_grad);
  PushNoHooks();
  if (!typed) pickler_.Global("torch", DtypeName(tensor.dtype()));
  pickler_.Tuple().Reduce();
}

// Records the storage's device as the CPU, so that the file opens on any machine.
void Archive::PushStorage(const Record& record, at::ScalarType dtype) {
  const std::string_view type = StorageClass(dtype);
  const auto unit = static_cast<int64_t>(type.empty() ? 1 : c10::elementSize(dtype));
  pickler_.Mark().Word("storage");
  type.empty() ? pickler_.Global("torch.storage", "UntypedStorage")
               : pickler_.Global("torch", type);
  pickler_.String(absl::StrCat(record.key)).Word("cpu").Int(record.bytes / unit);
  pickler_.Tuple().PersistentId();
}

absl::StatusOr<Record> Archive::WriteRecord(const LazyTensor& elements) {
  const Record record = {.key = records_++, .bytes = elements.nbytes()};
  ABSL_RETURN_IF_ERROR(zip_.Begin(absl::StrCat("archive/data/", record.key), record.bytes));
  ABSL_RETURN_IF_ERROR(AppendElements(elements, zip_, tally_));
  ABSL_RETURN_IF_ERROR(zip_.End());
  return record;
}

absl::StatusOr<uint32_t> Archive::Finish() {
  ABSL_RETURN_IF_ERROR(zip_.Add("archive/data.pkl", std::move(pickler_).Finish()));
  ABSL_RETURN_IF_ERROR(zip_.Add("archive/byteorder", "little"));
  ABSL_RETURN_IF_ERROR(zip_.Add("archive/version", "3\n"));
  ABSL_RETURN_IF_ERROR(zip_.Finish());
  return zip_.Digest();
}

}  // namespace

bool IsLayoutName(std::string_view name) {
  return name == "strided" || name == "sparse_coo" || name == "sparse_csr" ||
         name == "sparse_csc" || name == "sparse_bsr" || name == "sparse_bsc";
}

absl::StatusOr<uint32_t> WriteTorchArchive(const Value& root, Output& output, Tally& tally) {
  Archive archive(output, tally);
  archive.FindExtents(root);
  ABSL_RETURN_IF_ERROR(archive.Push(root));
  return archive.Finish();
}

absl::StatusOr<uint32_t> WriteChunkArchive(const LazyTensor& chunk, Output& output, Tally& tally) {
  Archive archive(output, tally);
  ABSL_RETURN_IF_ERROR(archive.PushRowMajor(chunk, /*requires_grad=*/false));
  return archive.Finish();
}

}  // namespace baton::serialization::internal

#include "baton/serialization/tool/listing.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/base/units.h"
#include "baton/loop/late_progress.h"
#include "baton/serialization/internal/text.h"
#include "nlohmann/json.hpp"

namespace baton::serialization::internal {
namespace {

constexpr size_t kMaxNameColumn = 72;
constexpr size_t kMaxValueText = 72;

int64_t SaturatingSum(int64_t a, int64_t b) {
  return a + std::min(b, std::numeric_limits<int64_t>::max() - a);
}

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(base::FormatCount(count), " ", noun, count == 1 ? "" : "s");
}

class Checksums {
 public:
  explicit Checksums(const Value& root) : progress_("Reading", DataBytes(root)) {}

  absl::StatusOr<std::optional<uint32_t>> Of(const LazyTensor& tensor, const std::string& name) {
    if (!tensor.has_data()) return std::nullopt;
    const absl::StatusOr<uint32_t> crc = tensor.Crc32();
    ABSL_RETURN_IF_ERROR(base::Within(Printable(name), crc.status()));
    done_ = SaturatingSum(done_, tensor.nbytes());
    progress_.Update(done_);
    return *crc;
  }

 private:
  loop::internal::LateProgress progress_;
  int64_t done_ = 0;
};

struct Totals {
  int64_t tensors = 0;
  int64_t elements = 0;
  int64_t bytes = 0;
};

struct Row {
  std::string name;
  std::string text;
  std::string size;
};

std::string BranchText(const Value& value) {
  return value.is_object() ? Printable(value.object().type) : std::string(ToString(value.kind()));
}

bool IsBranch(const Value& value) {
  const auto has_parts = [](const Value& v) { return v.is_tensor() || v.is_dict() || IsBranch(v); };
  if (value.is_object()) return !value.object().state.is_none() || !Flatten(value).empty();
  return value.is_dict() ? value.size() > 0 : std::ranges::any_of(value.items(), has_parts);
}

class Tree {
 public:
  Tree(const Value& root, bool with_crc32) {
    if (with_crc32) checksums_.emplace(root);
  }

  // A `depth` of -1 is the root, whose children are not indented.
  absl::StatusOr<Totals> Add(const std::string& name, const Value& value, int depth) {
    const std::string label =
        depth < 0 ? "" : std::string(2 * static_cast<size_t>(depth), ' ') + Printable(name);
    if (value.is_tensor()) {
      ABSL_ASSIGN_OR_RETURN(const Totals own, AddTensor(name, label, value.tensor()));
      return AddAll(TensorAttributes(value), depth + 1, own);
    }
    if (!IsBranch(value)) {
      rows_.push_back({label, value.ToString(kMaxValueText), ""});
      return Totals();
    }
    const size_t index = rows_.size();
    const bool shown = depth >= 0 || value.is_object();
    if (shown) rows_.push_back({label, BranchText(value), ""});
    ABSL_ASSIGN_OR_RETURN(const Totals totals, AddAll(value.Children(), depth + 1, {}));
    if (shown && totals.tensors > 0) {
      absl::StrAppend(&rows_[index].text, " with ", Count(totals.tensors, "tensor"));
      rows_[index].size = base::FormatBytes(totals.bytes);
    }
    return totals;
  }

  void Print(std::ostream& out) {
    checksums_.reset();
    size_t names = 0;
    size_t texts = 0;
    for (const Row& row : rows_) {
      if (row.name.size() <= kMaxNameColumn) names = std::max(names, row.name.size());
      if (!row.size.empty() && row.text.size() <= kMaxValueText)
        texts = std::max(texts, row.text.size());
    }
    for (const Row& row : rows_) {
      if (names > 0 || !row.name.empty()) out << absl::StrFormat("%-*s  ", names, row.name);
      out << (row.size.empty() ? row.text
                               : absl::StrFormat("%-*s  %10s", texts, row.text, row.size))
          << '\n';
    }
  }

 private:
  absl::StatusOr<Totals> AddAll(const std::vector<Value::Entry>& children, int depth,
                                Totals totals) {
    for (const auto& [key, child] : children) {
      ABSL_ASSIGN_OR_RETURN(const Totals below, Add(KeyName(key), child, depth));
      totals = {totals.tensors + below.tensors, SaturatingSum(totals.elements, below.elements),
                SaturatingSum(totals.bytes, below.bytes)};
    }
    return totals;
  }

  absl::StatusOr<Totals> AddTensor(const std::string& name, const std::string& label,
                                   const LazyTensor& tensor) {
    const int64_t bytes = tensor.has_data() ? tensor.nbytes() : 0;
    Row row = {label, tensor.ToString(), base::FormatBytes(bytes)};
    if (checksums_) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<uint32_t> crc, checksums_->Of(tensor, name));
      if (crc) row.size = absl::StrFormat("%10s  crc32 %08x", row.size, *crc);
    }
    rows_.push_back(std::move(row));
    return Totals{1, tensor.numel(), bytes};
  }

  std::optional<Checksums> checksums_;
  std::vector<Row> rows_;
};

}  // namespace

absl::Status PrintTree(const Value& root, bool with_crc32, std::ostream& out) {
  Tree tree(root, with_crc32);
  ABSL_ASSIGN_OR_RETURN(const Totals totals, tree.Add("", root, -1));
  tree.Print(out);
  out << Count(totals.tensors, "tensor") << ", " << Count(totals.elements, "element") << ", "
      << base::FormatBytes(totals.bytes) << '\n';
  return absl::OkStatus();
}

absl::Status PrintJson(const Value& root, bool with_crc32, std::ostream& out) {
  std::optional<Checksums> checksums;
  if (with_crc32) checksums.emplace(root);
  // The lines are gathered first, so that they neither mix with the progress bar nor stop halfway.
  std::string lines;
  for (const auto& [name, path, tensor] : Flatten(root)) {
    const std::string quoted = nlohmann::json(name).dump(-1, ' ', /*ensure_ascii=*/true,
                                                         nlohmann::json::error_handler_t::replace);
    absl::StrAppend(&lines, R"({"name": )", quoted, R"(, "dtype": ")", DtypeName(tensor.dtype()),
                    R"(", "shape": [)", absl::StrJoin(tensor.shape(), ", "), "]");
    if (checksums) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<uint32_t> crc, checksums->Of(tensor, name));
      absl::StrAppend(&lines, R"(, "crc32": )", crc ? absl::StrCat(*crc) : "null");
    }
    lines += "}\n";
  }
  checksums.reset();
  out << lines;
  return absl::OkStatus();
}

std::vector<Value::Entry> TensorAttributes(const Value& value) {
  if (!value.is_tensor()) return {};
  std::vector<Value::Entry> attributes = value.instance().Children();
  std::erase_if(attributes,
                [](const Value::Entry& entry) { return Flatten(entry.second).empty(); });
  return attributes;
}

int64_t DataBytes(const Value& root) {
  int64_t bytes = 0;
  for (const FlatTensor& named : Flatten(root)) {
    if (named.tensor.has_data()) bytes = SaturatingSum(bytes, named.tensor.nbytes());
  }
  return bytes;
}

}  // namespace baton::serialization::internal

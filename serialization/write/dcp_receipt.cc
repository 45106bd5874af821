#include "baton/serialization/write/dcp_receipt.h"

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

namespace baton::serialization::internal {
namespace {

using nlohmann::json;

constexpr int kVersion = 1;

json Encode(const WrittenItem& item) {
  json path = json::array();
  for (const auto& step : item.path) std::visit([&](const auto& s) { path.push_back(s); }, step);
  return json::array({std::move(path), item.dtype, item.global_shape, item.offsets, item.sizes,
                      item.empty_dict, item.position, item.length, item.digest});
}

WrittenItem Decode(const json& row) {
  WrittenItem item;
  for (const json& step : row.at(0)) {
    if (step.is_string()) {
      item.path.emplace_back(step.get<std::string>());
    } else {
      item.path.emplace_back(step.get<int64_t>());
    }
  }
  row.at(1).get_to(item.dtype);
  row.at(2).get_to(item.global_shape);
  row.at(3).get_to(item.offsets);
  row.at(4).get_to(item.sizes);
  row.at(5).get_to(item.empty_dict);
  row.at(6).get_to(item.position);
  row.at(7).get_to(item.length);
  row.at(8).get_to(item.digest);
  return item;
}

}  // namespace

std::string FlatKey(const DcpPath& path) {
  return absl::StrJoin(path, ".", [](std::string* out, const auto& step) {
    std::visit([out](const auto& s) { absl::StrAppend(out, s); }, step);
  });
}

std::string DcpReceipt::FileName() const {
  return absl::StrCat("__", rank, "_", serial, ".distcp");
}

std::string EncodeReceipt(const DcpReceipt& receipt) {
  json items = json::array();
  for (const WrittenItem& item : receipt.items) items.push_back(Encode(item));
  return json{{"version", kVersion},
              {"rank", receipt.rank},
              {"serial", receipt.serial},
              {"file_bytes", receipt.file_bytes},
              {"items", std::move(items)}}
      .dump();
}

absl::StatusOr<DcpReceipt> DecodeReceipt(std::string_view text) {
  try {
    const json parsed = json::parse(text);
    if (parsed.at("version") != kVersion) {
      return absl::InvalidArgumentError("it comes from another version of Baton");
    }
    DcpReceipt receipt = {.rank = parsed.at("rank").get<int>(),
                          .serial = parsed.at("serial").get<int>(),
                          .file_bytes = parsed.at("file_bytes").get<int64_t>()};
    for (const json& row : parsed.at("items")) receipt.items.push_back(Decode(row));
    return receipt;
  } catch (const json::exception&) {
    return absl::InvalidArgumentError("it is not what WriteShards returned");
  }
}

}  // namespace baton::serialization::internal

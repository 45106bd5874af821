// Lists, verifies, compares and converts PyTorch checkpoints, without Python.
#include <climits>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/units.h"
#include "baton/loop/late_progress.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"
#include "baton/serialization/tool/diff.h"
#include "baton/serialization/tool/listing.h"
#include "baton/serialization/tool/safetensors_metadata.h"
#include "baton/serialization/value.h"
#include "nlohmann/json.hpp"

ABSL_FLAG(bool, json, false, "ls, diff: print a line of JSON for each tensor or difference.");
ABSL_FLAG(bool, crc32, false, "ls: read each tensor, and print the CRC-32 of its elements.");
ABSL_FLAG(std::string, key, "", "ls, diff, convert: take only this entry, such as state_dict.");
ABSL_FLAG(double, atol, 0,
          "diff: the absolute tolerance. With none, tensors must match bit for bit.");
ABSL_FLAG(double, rtol, 0, "diff: the relative tolerance.");
ABSL_FLAG(std::string, to, "", "convert: pt, safetensors or dcp. Default: by the name of TO.");
ABSL_FLAG(bool, strict, false, "convert: write nothing if the format cannot hold everything.");
ABSL_FLAG(bool, check_crc, true, "Whether to check the CRCs of what is read. verify always does.");
ABSL_FLAG(int, max_depth, baton::serialization::OpenOptions().max_depth,
          "Refuse containers that nest deeper. At most 1000.");
ABSL_FLAG(int64_t, max_objects, baton::serialization::OpenOptions().max_objects,
          "Refuse a checkpoint of more objects.");
ABSL_FLAG(std::string, max_metadata_bytes, "",
          "Refuse a checkpoint whose pickles and headers are larger. Default: 2GiB.");
ABSL_FLAG(std::string, max_decompressed_bytes, "",
          "Refuse a compressed storage or chunk that is larger. Default: 64GiB.");

namespace baton::serialization {
namespace {

using Path = std::filesystem::path;

constexpr std::string_view kUsage =
    R"(Reads torch.save, Lightning, TorchScript, safetensors, Hugging Face and
torch.distributed.checkpoint (DCP) checkpoints, and runs nothing that they name.

  ckpt ls PATH          Prints the tree, with sizes.
  ckpt verify PATH      Reads everything, and checks every CRC.
  ckpt diff A B         Prints the differences, and exits with 1 if there are any.
  ckpt convert FROM TO  Streams into a .pt or .safetensors file, or a folder with --to=dcp.)";

// Finds the entry with the dotted `name`. A key may itself contain dots, so every way of splitting
// `name` is tried.
std::optional<Value> FindDotted(const Value& value, std::string_view name) {
  for (const auto& [key, child] : value.Children()) {
    const std::string step = KeyName(key);
    if (name == step) return child;
    if (!name.starts_with(step + ".")) continue;
    if (auto found = FindDotted(child, name.substr(step.size() + 1))) return found;
  }
  return std::nullopt;
}

// Parses a size flag into `bytes`, which is left as it is if the flag is not given.
absl::Status ReadSize(std::string_view flag, const std::string& text, int64_t& bytes) {
  if (text.empty()) return absl::OkStatus();
  const absl::StatusOr<int64_t> size = base::ParseBytes(text);
  if (!size.ok()) return base::UsageError(absl::StrCat(flag, " must be a size such as 8GiB"));
  bytes = *size;
  return absl::OkStatus();
}

absl::StatusOr<OpenOptions> ReadOpenOptions() {
  OpenOptions options = {.check_crc = absl::GetFlag(FLAGS_check_crc),
                         .max_depth = absl::GetFlag(FLAGS_max_depth),
                         .max_objects = absl::GetFlag(FLAGS_max_objects)};
  // Each level of nesting takes room on the stack.
  if (options.max_depth < 1 || options.max_depth > 1000) {
    return base::UsageError("--max_depth must be from 1 to 1000");
  }
  if (options.max_objects < 1) return base::UsageError("--max_objects must be 1 or more");
  ABSL_RETURN_IF_ERROR(ReadSize("--max_metadata_bytes", absl::GetFlag(FLAGS_max_metadata_bytes),
                                options.max_metadata_bytes));
  ABSL_RETURN_IF_ERROR(ReadSize("--max_decompressed_bytes",
                                absl::GetFlag(FLAGS_max_decompressed_bytes),
                                options.max_decompressed_bytes));
  return options;
}

absl::StatusOr<Value> OpenEntry(const Path& path) {
  ABSL_ASSIGN_OR_RETURN(const OpenOptions options, ReadOpenOptions());
  ABSL_ASSIGN_OR_RETURN(Value root, Open(path, options));
  const std::string name = absl::GetFlag(FLAGS_key);
  if (name.empty()) return root;
  if (std::optional<Value> entry = FindDotted(root, name)) return *entry;
  Value keys = Value::List();
  for (const auto& [key, child] : root.Children()) keys.Append(key);
  return absl::NotFoundError(absl::StrCat(path.string(), " has no entry ", Value(name).ToString(),
                                          "; its keys are ", keys.ToString()));
}

absl::Status RunList(const Path& path) {
  ABSL_ASSIGN_OR_RETURN(const Value root, OpenEntry(path));
  const auto print = absl::GetFlag(FLAGS_json) ? internal::PrintJson : internal::PrintTree;
  return print(root, absl::GetFlag(FLAGS_crc32), std::cout);
}

absl::Status RunVerify(const Path& path) {
  ABSL_ASSIGN_OR_RETURN(const OpenOptions options, ReadOpenOptions());
  loop::internal::LateProgress progress("Verifying");
  ABSL_RETURN_IF_ERROR(
      Verify(path, options, [&](int64_t done, int64_t total) { progress.Update(done, total); }));
  progress.Close();
  std::cout << internal::Printable(path.native(), PATH_MAX) << ": OK\n";
  return absl::OkStatus();
}

absl::Status RunDiff(const Path& first, const Path& second) {
  const internal::Tolerance tolerance = {absl::GetFlag(FLAGS_atol), absl::GetFlag(FLAGS_rtol)};
  if (!(tolerance.absolute >= 0) || !(tolerance.relative >= 0)) {
    return base::UsageError("--atol and --rtol must be zero or more");
  }
  ABSL_ASSIGN_OR_RETURN(const Value a, OpenEntry(first));
  ABSL_ASSIGN_OR_RETURN(const Value b, OpenEntry(second));
  ABSL_ASSIGN_OR_RETURN(const auto differences, internal::Diff(a, b, tolerance));
  const bool json = absl::GetFlag(FLAGS_json);
  for (const auto& [name, what] : differences) {
    std::cout << (json ? nlohmann::ordered_json{{"name", name}, {"difference", what}}.dump(
                             -1, ' ', true, nlohmann::json::error_handler_t::replace)
                       : absl::StrCat(internal::Printable(name), ": ", what))
              << '\n';
  }
  if (!differences.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        differences.size(), differences.size() == 1 ? " entry differs" : " entries differ"));
  }
  if (!json) std::cout << "no differences\n";
  return absl::OkStatus();
}

absl::StatusOr<Format> TargetFormat(const Path& to) {
  const std::string flag = absl::GetFlag(FLAGS_to);
  const std::string name = flag.empty() ? to.extension().string() : "." + flag;
  if (name == ".pt" || name == ".pth" || name == ".ckpt" || name == ".bin") return Format::kTorch;
  if (name == ".safetensors") return Format::kSafetensors;
  if (flag == "dcp") return Format::kDcp;
  return base::UsageError(
      "end TO in .pt or .safetensors, or pass --to=pt, --to=safetensors or --to=dcp");
}

absl::StatusOr<std::map<std::string, std::string>> CarriedMetadata(const Path& from,
                                                                   Format format) {
  std::map<std::string, std::string> metadata = internal::SafetensorsMetadata(from);
  if (format == Format::kSafetensors) return metadata;
  metadata.erase("format");
  for (const auto& [key, text] : metadata) {
    const std::string what =
        absl::StrCat("only safetensors holds the metadata ", internal::Quoted(key));
    if (absl::GetFlag(FLAGS_strict)) return absl::InvalidArgumentError(what);
    std::cerr << "ckpt: " << what << ", so it is left out\n";
  }
  metadata.clear();
  return metadata;
}

volatile std::sig_atomic_t stop_signal = 0;

absl::Status RunConvert(const Path& from, const Path& to) {
  ABSL_ASSIGN_OR_RETURN(const Format format, TargetFormat(to));
  ABSL_ASSIGN_OR_RETURN(const Value root, OpenEntry(from));
  ABSL_ASSIGN_OR_RETURN(const auto metadata, CarriedMetadata(from, format));
  // Stopping between blocks removes the unfinished file. A second signal ends the process at once.
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int received) {
      stop_signal = received;
      std::signal(received, SIG_DFL);
    });
  }
  loop::internal::LateProgress progress("Converting", internal::DataBytes(root));
  int64_t written = 0;
  const SaveOptions options = {
      .format = format,
      .metadata = metadata,
      .lossy = !absl::GetFlag(FLAGS_strict),
      .on_change = [](const std::string& change) { std::cerr << "ckpt: " + change + "\n"; },
      .on_progress =
          [&](int64_t bytes) {
            progress.Update(written = bytes);
            return stop_signal == 0
                       ? absl::OkStatus()
                       : base::StoppedBySignal(stop_signal, "stopped; nothing was replaced");
          }};
  ABSL_RETURN_IF_ERROR(Save(root, to, options));
  progress.Close();
  std::cerr << "wrote " << base::FormatBytes(written) << " of tensors to "
            << internal::Printable(to.native(), PATH_MAX) << '\n';
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& operands) {
  const auto is = [&](std::string_view command, size_t paths) {
    return operands.size() == paths + 1 && operands[0] == command;
  };
  const auto path = [&](size_t i) { return base::CallerPath(operands[i]); };
  if (is("ls", 1)) return RunList(path(1));
  if (is("verify", 1)) return RunVerify(path(1));
  if (is("diff", 2)) return RunDiff(path(1), path(2));
  if (is("convert", 2)) return RunConvert(path(1), path(2));
  return base::UsageError(absl::StrCat("give a command and its paths.\n\n", kUsage));
}

}  // namespace
}  // namespace baton::serialization

int main(int argc, char** argv) {
  const auto operands = baton::base::ParseCommandLine(argc, argv, baton::serialization::kUsage);
  absl::Status status = baton::base::Catching([&] { return baton::serialization::Run(operands); });
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  return baton::base::Report("ckpt", status);
}

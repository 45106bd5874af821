#include "baton/loop/json_lines.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <set>
#include <string_view>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "baton/base/files.h"
#include "nlohmann/json.hpp"

namespace baton::loop {
namespace {

std::string Number(double value) {
  if (std::isnan(value)) return R"("NaN")";
  if (std::isinf(value)) return value > 0 ? R"("Infinity")" : R"("-Infinity")";
  if (value == 0 && std::signbit(value)) return "-0.0";
  if (value == std::trunc(value) && std::abs(value) < 0x1p63) {
    return absl::StrCat(static_cast<int64_t>(value));
  }
  std::array<char, 32> text;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string Quoted(const std::string& name) {
  return nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

bool IsWholeThrough(std::string_view line, int64_t last_step) {
  const auto object = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto step = object.find("step");
  return step != object.end() && step->is_number_integer() && *step <= last_step;
}

}  // namespace

absl::StatusOr<JsonLines> JsonLines::Open(const std::filesystem::path& path,
                                          int64_t keep_through_step) {
  // Anything else, such as a pipe, has no lines to keep and must not be replaced.
  if (std::error_code error; std::filesystem::is_regular_file(path, error)) {
    ABSL_ASSIGN_OR_RETURN(const std::string contents, base::ReadFile(path));
    std::string kept;
    for (const std::string_view line : absl::StrSplit(contents, '\n')) {
      if (IsWholeThrough(line, keep_through_step)) absl::StrAppend(&kept, line, "\n");
    }
    if (kept != contents) {
      ABSL_RETURN_IF_ERROR(base::WriteFile(path, kept));
    }
  }
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (const int error = errno; fd < 0) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path.string()));
  }
  return JsonLines(path, fd);
}

JsonLines::JsonLines(std::filesystem::path path, int fd) : path_(std::move(path)), fd_(fd) {}

JsonLines::JsonLines(JsonLines&& other) noexcept
    : path_(std::move(other.path_)), fd_(std::exchange(other.fd_, -1)) {}

JsonLines& JsonLines::operator=(JsonLines&& other) noexcept {
  path_.swap(other.path_);
  std::swap(fd_, other.fd_);
  return *this;
}

JsonLines::~JsonLines() {
  if (fd_ >= 0) close(fd_);
}

absl::Status JsonLines::Write(int64_t step,
                              absl::Span<const std::pair<std::string, double>> values) {
  std::string line = absl::StrCat(R"({"step":)", step);
  std::set<std::string_view> names = {"step"};
  for (const auto& [name, value] : values) {
    if (!names.insert(name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat(path_.string(), ": a line has two values named ", Quoted(name)));
    }
    absl::StrAppend(&line, ",", Quoted(name), ":", Number(value));
  }
  line += "}\n";
  const off_t size = lseek(fd_, 0, SEEK_END);
  absl::Status status = base::WriteAll(fd_, line, path_);
  // Part of a line, left by a full disk, would spoil the next one too.
  if (!status.ok() && size >= 0 && ftruncate(fd_, size) != 0) {
    return {status.code(), absl::StrCat(status.message(), "; its last line may be torn")};
  }
  return status;
}

}  // namespace baton::loop

#include "baton/loop/tensorboard.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <numeric>
#include <system_error>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "baton/base/files.h"
#include "nlohmann/json.hpp"

namespace baton::loop {
namespace {

constexpr std::string_view kFilePrefix = "events.out.tfevents.";

// Field numbers of TensorBoard's messages.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum SummaryField { kValue = 1 };
enum ValueField { kTag = 1, kSimpleValue = 2, kHisto = 5 };
enum HistogramField { kMin = 1, kMax, kNum, kSum, kSumSquares, kBucketLimit, kBucket };
enum SessionLogField { kStatus = 1 };
constexpr int kSessionStart = 1;

template <typename T>
std::string_view BytesOf(const T& value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// A protocol buffer. Linking protobuf itself would clash with the copy that LibTorch brings.
class Message {
 public:
  Message& Integer(int field, int64_t value) { return Varint(field << 3).Varint(value); }
  Message& Double(int field, double value) { return Varint(field << 3 | 1).Raw(BytesOf(value)); }
  Message& Float(int field, float value) { return Varint(field << 3 | 5).Raw(BytesOf(value)); }
  Message& Bytes(int field, std::string_view value) {
    return Varint(field << 3 | 2).Varint(value.size()).Raw(value);
  }
  Message& Doubles(int field, const std::vector<double>& values) {
    return Bytes(field,
                 {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)});
  }
  Message& Nested(int field, const Message& message) { return Bytes(field, message.bytes_); }

  const std::string& bytes() const { return bytes_; }

 private:
  Message& Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }
  Message& Raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }

  std::string bytes_;
};

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Message Event(int64_t step) { return Message().Double(kWallTime, Now()).Integer(kStep, step); }

// A reader rejects a whole record whose tag is not UTF-8.
Message Value(std::string_view tag) {
  using Json = nlohmann::json;
  const Json valid = Json::parse(Json(tag).dump(-1, ' ', false, Json::error_handler_t::replace));
  return Message().Bytes(kTag, valid.get<std::string>());
}

// A record is its length and its bytes, each followed by a masked checksum.
void AppendRecord(const Message& event, std::string& out) {
  const uint64_t length = event.bytes().size();
  for (const std::string_view part : {BytesOf(length), std::string_view(event.bytes())}) {
    const uint32_t masked =
        std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(part)), 15) + 0xa282ead8;
    absl::StrAppend(&out, part, BytesOf(masked));
  }
}

void AppendSummary(int64_t step, const Message& value, std::string& out) {
  AppendRecord(Event(step).Nested(kSummary, Message().Nested(kValue, value)), out);
}

// Files are read in the order of their names, which a quick restart or a clock that was set back
// must not upset.
int64_t NextStamp(const std::filesystem::path& folder) {
  auto stamp = static_cast<int64_t>(Now());
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::string_view rest = name;
    int64_t earlier = 0;
    if (absl::ConsumePrefix(&rest, kFilePrefix) && absl::SimpleAtoi(rest.substr(0, 10), &earlier)) {
      stamp = std::max(stamp, earlier + 1);
    }
  }
  return stamp;
}

}  // namespace

absl::StatusOr<TensorBoard> TensorBoard::Open(const std::filesystem::path& folder,
                                              int64_t first_step) {
  ABSL_RETURN_IF_ERROR(base::CreateFolders(folder));
  const std::filesystem::path path =
      folder / absl::StrFormat("%s%010d.baton.%d", kFilePrefix, NextStamp(folder), getpid());
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
  if (const int error = errno; fd < 0) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path.string()));
  }
  TensorBoard board(path, fd);
  AppendRecord(Event(0).Bytes(kFileVersion, "brain.Event:2"), board.buffer_);
  AppendRecord(Event(first_step).Nested(kSessionLog, Message().Integer(kStatus, kSessionStart)),
               board.buffer_);
  ABSL_RETURN_IF_ERROR(board.Flush());
  return board;
}

TensorBoard::TensorBoard(std::filesystem::path path, int fd) : path_(std::move(path)), fd_(fd) {}

TensorBoard::TensorBoard(TensorBoard&& other) noexcept
    : path_(std::move(other.path_)),
      fd_(std::exchange(other.fd_, -1)),
      buffer_(std::move(other.buffer_)) {}

TensorBoard& TensorBoard::operator=(TensorBoard&& other) noexcept {
  path_.swap(other.path_);
  std::swap(fd_, other.fd_);
  buffer_.swap(other.buffer_);
  return *this;
}

TensorBoard::~TensorBoard() {
  if (fd_ < 0) return;
  Flush().IgnoreError();
  close(fd_);
}

void TensorBoard::AddScalar(int64_t step, std::string_view tag, double value) {
  AppendSummary(step, Value(tag).Float(kSimpleValue, static_cast<float>(value)), buffer_);
}

void TensorBoard::AddHistogram(int64_t step, std::string_view tag, const Histogram& histogram) {
  const std::vector<double>& counts = histogram.counts;
  std::vector<double> limits;
  for (size_t i = 1; i <= counts.size(); ++i) {
    limits.push_back(std::lerp(histogram.min, histogram.max,
                               static_cast<double>(i) / static_cast<double>(counts.size())));
  }
  Message message;
  message.Double(kMin, histogram.min).Double(kMax, histogram.max);
  message.Double(kNum, std::accumulate(counts.begin(), counts.end(), 0.0));
  message.Double(kSum, histogram.sum).Double(kSumSquares, histogram.sum_squares);
  message.Doubles(kBucketLimit, limits).Doubles(kBucket, counts);
  AppendSummary(step, Value(tag).Nested(kHisto, message), buffer_);
}

absl::Status TensorBoard::Flush() {
  if (buffer_.empty()) return absl::OkStatus();
  const off_t size = lseek(fd_, 0, SEEK_END);
  absl::Status status = base::WriteAll(fd_, buffer_, path_);
  buffer_.clear();
  // A reader stops at part of a record, and would never see the later ones.
  if (!status.ok() && ftruncate(fd_, size) != 0) {
    return {status.code(), absl::StrCat(status.message(), "; its last event may be torn")};
  }
  return status;
}

}  // namespace baton::loop

#include "baton/lm/hub/partial_blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/lm/hub/names.h"

namespace baton::lm::internal {
namespace {

absl::Status CannotWrite(const std::filesystem::path& path) {
  return absl::ErrnoToStatus(errno, "cannot write " + path.string());
}

}  // namespace

PartialBlob::PartialBlob(const std::filesystem::path& destination)
    : destination_(destination), path_(destination.string() + ".incomplete") {}

PartialBlob::PartialBlob(PartialBlob&& other) noexcept
    : destination_(std::move(other.destination_)),
      path_(std::move(other.path_)),
      fd_(std::exchange(other.fd_, -1)),
      size_(other.size_) {}

PartialBlob::~PartialBlob() {
  if (fd_ < 0) return;
  if (size_ == 0) unlink(path_.c_str());
  close(fd_);
}

absl::StatusOr<PartialBlob> PartialBlob::Open(const std::filesystem::path& destination) {
  ABSL_RETURN_IF_ERROR(base::CreateFolders(destination.parent_path()));
  PartialBlob blob(destination);
  blob.fd_ = open(blob.path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (blob.fd_ < 0) return CannotWrite(blob.path_);
  blob.size_ = lseek(blob.fd_, 0, SEEK_END);
  if (blob.size_ < 0) return CannotWrite(blob.path_);
  return blob;
}

absl::Status PartialBlob::Append(std::string_view bytes) {
  ABSL_RETURN_IF_ERROR(base::WriteAll(fd_, bytes, path_));
  size_ += std::ssize(bytes);
  return absl::OkStatus();
}

absl::Status PartialBlob::Clear() {
  if (ftruncate(fd_, 0) != 0) return CannotWrite(path_);
  size_ = 0;
  return absl::OkStatus();
}

absl::Status PartialBlob::Commit(std::string_view etag) {
  ABSL_ASSIGN_OR_RETURN(const std::string hash, Hash(/*as_git_blob=*/IsSha1(etag)));
  if (hash != etag) {
    ABSL_RETURN_IF_ERROR(Clear());
    return absl::DataLossError("the download does not match its hash");
  }
  if (fsync(fd_) != 0) return CannotWrite(path_);
  return base::RenameDurably(path_, destination_);
}

absl::StatusOr<std::string> PartialBlob::Hash(bool as_git_blob) const {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest(EVP_MD_CTX_new(),
                                                                  EVP_MD_CTX_free);
  if (!digest ||
      !EVP_DigestInit_ex(digest.get(), as_git_blob ? EVP_sha1() : EVP_sha256(), nullptr)) {
    return absl::InternalError("OpenSSL cannot compute the hash");
  }
  if (as_git_blob) {
    const std::string header = absl::StrCat("blob ", size_);
    EVP_DigestUpdate(digest.get(), header.c_str(), header.size() + 1);  // With its null.
  }
  std::string buffer(1 << 20, '\0');
  for (int64_t offset = 0;;) {
    const ssize_t count = pread(fd_, buffer.data(), buffer.size(), offset);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read " + path_.string());
    EVP_DigestUpdate(digest.get(), buffer.data(), count);
    offset += count;
  }
  unsigned int length = 0;
  EVP_DigestFinal_ex(digest.get(), reinterpret_cast<unsigned char*>(buffer.data()), &length);
  return absl::BytesToHexString({buffer.data(), length});
}

}  // namespace baton::lm::internal

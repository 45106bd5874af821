#include "baton/serialization/read/file.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/slices.h"
#include "baton/serialization/read/torch_file.h"

namespace baton::serialization::internal {
namespace {

bool StartsLegacy(std::string_view head) {
  // The magic number, as protocols from 2 on and before 2 write it.
  return (head.starts_with('\x80') &&
          absl::StrContains(head.substr(0, 24),
                            "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")) ||
         head.starts_with("L119547037146038801333356");
}

// The header's length, even a corrupt one, does not look like text.
bool StartsSafetensors(std::string_view head) {
  return head.size() > 8 && head[8] == '{' && (head[7] == '\0' || !IsUtf8(head.substr(0, 8)));
}

std::string Diagnose(std::string_view head) {
  if (head.empty()) return "the file is empty, as after a download or save that was cut off";
  std::string_view text = head;
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  text = absl::StripLeadingAsciiWhitespace(text);
  if (text.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer, not the checkpoint itself; fetch that with `git lfs pull`";
  }
  if (text.starts_with("<?xml"))
    return "an XML or HTML error page, not a checkpoint; download it again";
  if (text.starts_with('<') && text.find('\0') == std::string_view::npos) {
    return "an HTML page, not a checkpoint; the download probably met an error or a login page";
  }
  if (head.starts_with("\x1f\x8b")) return "a gzip file; decompress it first";
  if (head.starts_with("\x28\xb5\x2f\xfd")) return "a Zstandard file; decompress it first";
  if (head.starts_with("GGUF")) return "a GGUF file, not a PyTorch checkpoint";
  if (head.starts_with("\x89HDF")) return "an HDF5 file, not a PyTorch checkpoint";
  if (head.starts_with("\x93NUMPY")) return "a NumPy .npy file, not a PyTorch checkpoint";
  if (head.size() > 262 && head.substr(257, 5) == "ustar") {
    return "a tar archive; unpack it or, if PyTorch 0.1 wrote it, save it again with PyTorch";
  }
  if (head.size() < 26 && (head.size() <= 8 || head[0] == '\x80' || head.starts_with("L1"))) {
    return absl::StrCat("too short for a checkpoint, so probably cut off (truncated): ",
                        Quoted(head));
  }
  if (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    return "a plain pickle, which torch.save did not write";
  }
  return absl::StrCat("not a checkpoint in any known format; it starts with ", Quoted(head, 40));
}

}  // namespace

absl::StatusOr<Value> OpenFile(const SourcePtr& file, Context& context) {
  ABSL_ASSIGN_OR_RETURN(const std::string head,
                        file->ReadString(0, std::min<int64_t>(file->size(), 512)));
  if (StartsLegacy(head)) return OpenTorchLegacy(file, context);
  if (head.starts_with("PK\3\4") || head.starts_with("PK\5\6")) return OpenTorchZip(file, context);
  if (StartsSafetensors(head)) return OpenUnsliced(file, context);
  return absl::InvalidArgumentError(absl::StrCat(file->name(), ": ", Diagnose(head)));
}

}  // namespace baton::serialization::internal

#include "baton/dist/internal/retired_backends.h"

#include <string_view>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace baton::dist::internal {

RetiredBackends::RetiredBackends() = default;
RetiredBackends::~RetiredBackends() = default;

void RetiredBackends::Add(const std::string& name, int members,
                          c10::intrusive_ptr<c10d::Backend> backend) {
  const std::lock_guard lock(mutex_);
  entries_[name] = {members, std::move(backend)};
}

std::string RetiredBackends::Offer() const {
  const std::lock_guard lock(mutex_);
  std::string names;
  for (const auto& [name, entry] : entries_) {
    if (entry.backend.unique()) absl::StrAppend(&names, name, "\n");
  }
  return names;
}

void RetiredBackends::ShutDownAgreed(const std::vector<std::string>& offers) {
  std::map<std::string, int> votes;
  for (const std::string& offer : offers) {
    for (const std::string_view name : absl::StrSplit(offer, '\n', absl::SkipEmpty())) {
      ++votes[std::string(name)];
    }
  }
  const std::lock_guard lock(mutex_);
  for (const auto& [name, count] : votes) {
    const auto found = entries_.find(name);
    if (found == entries_.end() || count < found->second.members) continue;
    found->second.backend->shutdown();
    entries_.erase(found);
  }
}

void RetiredBackends::ShutDownAll() {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    if (entry.backend.unique()) entry.backend->shutdown();
  }
  entries_.clear();
}

void RetiredBackends::Leak() {
  const std::lock_guard lock(mutex_);
  for (auto& [name, entry] : entries_) entry.backend.release();
  entries_.clear();
}

}  // namespace baton::dist::internal

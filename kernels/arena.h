// The memory behind the caching allocator: best fit, with splitting and coalescing, in large
// reserved regions. Blocks of any size share the same pages, and each page's use is counted, so
// that idle ones can go back to the system wherever they lie.
#ifndef BATON_KERNELS_ARENA_H_
#define BATON_KERNELS_ARENA_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"

namespace baton::kernels::internal {

// Not thread-safe.
class Arena {
 public:
  // A transparent huge page.
  static constexpr size_t kPage = size_t{2} << 20;

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Returns a block aligned to 512 bytes, or null if the system refuses. `bytes` must be positive.
  void* Allocate(size_t bytes);

  // Frees `block`. Returns false, and does nothing, if it is not from this arena.
  bool Free(void* block);

  // Returns idle pages to the system until at most `keep` bytes of them are left.
  void Trim(int64_t keep);

  int64_t live_bytes() const { return live_bytes_; }
  int64_t resident_bytes() const { return static_cast<int64_t>(page_users_.size() * kPage); }
  int64_t idle_bytes() const { return static_cast<int64_t>(idle_pages_.size() * kPage); }
  int64_t fresh_bytes() const { return fresh_bytes_; }

 private:
  bool Reserve(size_t size);
  void AddGap(char* start, size_t size);
  void RemoveGap(char* start, size_t size);

  // A kernel between two calls evicts these from the cache, and a container of nodes would then
  // miss at each node.
  std::vector<std::pair<char*, size_t>> regions_;
  absl::flat_hash_map<void*, size_t> blocks_;
  absl::btree_map<char*, size_t> gaps_;
  absl::btree_set<std::pair<size_t, char*>> gaps_by_size_;
  // For each resident page, how many blocks overlap it.
  absl::flat_hash_map<char*, int> page_users_;
  absl::btree_set<char*> idle_pages_;
  int64_t live_bytes_ = 0;
  int64_t fresh_bytes_ = 0;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_ARENA_H_

#include "baton/kernels/arena.h"

#include <sys/mman.h>

#include <iterator>
#include <limits>

namespace baton::kernels::internal {
namespace {

constexpr size_t kAlignment = 512;
constexpr size_t kRegion = size_t{4} << 30;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

char* PageOf(char* address) {
  return address - reinterpret_cast<uintptr_t>(address) % Arena::kPage;
}

void* Map(size_t size, int flags) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

}  // namespace

Arena::~Arena() {
  for (const auto& [start, size] : regions_) munmap(start, size);
}

void* Arena::Allocate(size_t bytes) {
  if (bytes > std::numeric_limits<size_t>::max() / 2) return nullptr;
  const size_t size = RoundUp(bytes, kAlignment);
  auto fit = gaps_by_size_.lower_bound({size, nullptr});
  if (fit == gaps_by_size_.end()) {
    if (!Reserve(size)) return nullptr;
    fit = gaps_by_size_.lower_bound({size, nullptr});
  }
  const auto [gap, start] = *fit;
  RemoveGap(start, gap);
  if (gap > size) AddGap(start + size, gap - size);
  blocks_.emplace(start, size);
  live_bytes_ += static_cast<int64_t>(size);
  for (char* page = PageOf(start); page < start + size; page += kPage) {
    const auto [users, fresh] = page_users_.try_emplace(page, 0);
    if (fresh) fresh_bytes_ += kPage;
    if (users->second++ == 0) idle_pages_.erase(page);
  }
  return start;
}

bool Arena::Free(void* block) {
  const auto found = blocks_.find(block);
  if (found == blocks_.end()) return false;
  char* start = static_cast<char*>(block);
  size_t size = found->second;
  blocks_.erase(found);
  live_bytes_ -= static_cast<int64_t>(size);
  for (char* page = PageOf(start); page < start + size; page += kPage) {
    if (--page_users_[page] == 0) idle_pages_.insert(page);
  }
  if (const auto next = gaps_.find(start + size); next != gaps_.end()) {
    size += next->second;
    RemoveGap(next->first, next->second);
  }
  if (const auto next = gaps_.lower_bound(start); next != gaps_.begin()) {
    if (const auto [before, length] = *std::prev(next); before + length == start) {
      RemoveGap(before, length);
      start = before;
      size += length;
    }
  }
  AddGap(start, size);
  return true;
}

void Arena::Trim(int64_t keep) {
  // Blocks take the low end of a gap, so the highest pages are the least likely to be wanted.
  while (!idle_pages_.empty() && idle_bytes() > keep) {
    char* page = *idle_pages_.rbegin();
    if (madvise(page, kPage, MADV_DONTNEED) != 0) return;  // Locked pages have to stay.
    idle_pages_.erase(page);
    page_users_.erase(page);
  }
}

bool Arena::Reserve(size_t size) {
  // The spare page leaves room to align the region, and keeps gaps from merging across two.
  size_t length = kRegion;
  void* mapping = size <= kRegion ? Map(length + kPage, MAP_NORESERVE) : MAP_FAILED;
  if (mapping == MAP_FAILED) {
    // Address space is limited, or the block is so large that the system should vet it.
    length = RoundUp(size, kPage);
    mapping = Map(length + kPage, 0);
    if (mapping == MAP_FAILED) return false;
  }
  char* region = static_cast<char*>(mapping);
  regions_.emplace_back(region, length + kPage);
  char* start = PageOf(region + kPage - 1);
  madvise(start, length, MADV_HUGEPAGE);  // Only a hint: small pages work too.
  AddGap(start, length);
  return true;
}

void Arena::AddGap(char* start, size_t size) {
  gaps_.emplace(start, size);
  gaps_by_size_.emplace(size, start);
}

void Arena::RemoveGap(char* start, size_t size) {
  gaps_.erase(start);
  gaps_by_size_.erase({size, start});
}

}  // namespace baton::kernels::internal

// Pointers to an array of fp32 or bf16 values, so that one function serves any mix of the two.
#ifndef BATON_KERNELS_INTERNAL_ROW_H_
#define BATON_KERNELS_INTERNAL_ROW_H_

#include <cstdint>

namespace baton::kernels::internal {

// NOLINTBEGIN(google-explicit-constructor): they convert as the pointers that they stand for do.
struct Row {
  Row(float* floats = nullptr) : data(floats), bf16(false) {}
  Row(void* values, bool is_bf16) : data(values), bf16(is_bf16) {}

  explicit operator bool() const { return data != nullptr; }
  Row operator+(int64_t i) const { return {static_cast<char*>(data) + i * (bf16 ? 2 : 4), bf16}; }

  void* data;
  bool bf16;
};

struct ConstRow {
  ConstRow(const float* floats = nullptr) : data(floats), bf16(false) {}
  ConstRow(const void* values, bool is_bf16) : data(values), bf16(is_bf16) {}
  ConstRow(Row row) : data(row.data), bf16(row.bf16) {}

  explicit operator bool() const { return data != nullptr; }
  ConstRow operator+(int64_t i) const {
    return {static_cast<const char*>(data) + i * (bf16 ? 2 : 4), bf16};
  }

  const void* data;
  bool bf16;
};
// NOLINTEND(google-explicit-constructor)

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ROW_H_

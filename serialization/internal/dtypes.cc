#include "baton/serialization/internal/dtypes.h"

#include <vector>

namespace baton::serialization::internal {
namespace {

using c10::ScalarType;

// The commonest come first.
constexpr DtypeNames kDtypes[] = {
    {ScalarType::Float, "float32", "FloatStorage", "F32", "f4"},
    {ScalarType::BFloat16, "bfloat16", "BFloat16Storage", "BF16", ""},
    {ScalarType::Half, "float16", "HalfStorage", "F16", "f2"},
    {ScalarType::Long, "int64", "LongStorage", "I64", "i8"},
    {ScalarType::Double, "float64", "DoubleStorage", "F64", "f8"},
    {ScalarType::Int, "int32", "IntStorage", "I32", "i4"},
    {ScalarType::Short, "int16", "ShortStorage", "I16", "i2"},
    {ScalarType::Char, "int8", "CharStorage", "I8", "i1"},
    {ScalarType::Byte, "uint8", "ByteStorage", "U8", "u1"},
    {ScalarType::Bool, "bool", "BoolStorage", "BOOL", "b1"},
    {ScalarType::UInt16, "uint16", "", "U16", "u2"},
    {ScalarType::UInt32, "uint32", "", "U32", "u4"},
    {ScalarType::UInt64, "uint64", "", "U64", "u8"},
    {ScalarType::ComplexHalf, "complex32", "", "", ""},
    {ScalarType::ComplexFloat, "complex64", "ComplexFloatStorage", "C64", "c8"},
    {ScalarType::ComplexDouble, "complex128", "ComplexDoubleStorage", "", "c16"},
    {ScalarType::Float8_e4m3fn, "float8_e4m3fn", "", "F8_E4M3", ""},
    {ScalarType::Float8_e5m2, "float8_e5m2", "", "F8_E5M2", ""},
    {ScalarType::Float8_e4m3fnuz, "float8_e4m3fnuz", "", "F8_E4M3FNUZ", ""},
    {ScalarType::Float8_e5m2fnuz, "float8_e5m2fnuz", "", "F8_E5M2FNUZ", ""},
    {ScalarType::Float8_e8m0fnu, "float8_e8m0fnu", "", "F8_E8M0", ""},
    {ScalarType::Float4_e2m1fn_x2, "float4_e2m1fn_x2", "", "F4", ""},
    {ScalarType::QInt8, "qint8", "QInt8Storage", "", ""},
    {ScalarType::QUInt8, "quint8", "QUInt8Storage", "", ""},
    {ScalarType::QInt32, "qint32", "QInt32Storage", "", ""},
    {ScalarType::QUInt4x2, "quint4x2", "QUInt4x2Storage", "", ""},
    {ScalarType::QUInt2x4, "quint2x4", "QUInt2x4Storage", "", ""},
    {ScalarType::Bits1x8, "bits1x8", "", "", ""},
    {ScalarType::Bits2x4, "bits2x4", "", "", ""},
    {ScalarType::Bits4x2, "bits4x2", "", "", ""},
    {ScalarType::Bits8, "bits8", "", "", ""},
    {ScalarType::Bits16, "bits16", "", "", ""},
    {ScalarType::UInt1, "uint1", "", "", ""},
    {ScalarType::UInt2, "uint2", "", "", ""},
    {ScalarType::UInt3, "uint3", "", "", ""},
    {ScalarType::UInt4, "uint4", "", "", ""},
    {ScalarType::UInt5, "uint5", "", "", ""},
    {ScalarType::UInt6, "uint6", "", "", ""},
    {ScalarType::UInt7, "uint7", "", "", ""},
    {ScalarType::Int1, "int1", "", "", ""},
    {ScalarType::Int2, "int2", "", "", ""},
    {ScalarType::Int3, "int3", "", "", ""},
    {ScalarType::Int4, "int4", "", "", ""},
    {ScalarType::Int5, "int5", "", "", ""},
    {ScalarType::Int6, "int6", "", "", ""},
    {ScalarType::Int7, "int7", "", "", ""},
};

}  // namespace

std::span<const DtypeNames> AllDtypes() {
  static const auto* const all = [] {
    auto* rows = new std::vector<DtypeNames>(std::begin(kDtypes), std::end(kDtypes));
    // Older LibTorch lacks this one, so it cannot be named in the source.
    for (int i = 0; i < static_cast<int>(ScalarType::Undefined); ++i) {
      const auto dtype = static_cast<ScalarType>(i);
      if (std::string_view(c10::toString(dtype)) == "BComplex32") {
        rows->push_back({dtype, "bcomplex32", "", "", ""});
      }
    }
    return rows;
  }();
  return *all;
}

std::optional<ScalarType> FindDtype(std::string_view DtypeNames::* format, std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (const DtypeNames& row : AllDtypes()) {
    if (row.*format == name) return row.dtype;
  }
  return std::nullopt;
}

}  // namespace baton::serialization::internal

// What the fuzzers, and the seeded mutation test, do with one input: open it and use the result.
// Each returns whether the input opened. Any input may fail; none may crash, throw or hang.
#ifndef BATON_SERIALIZATION_FUZZ_TARGETS_H_
#define BATON_SERIALIZATION_FUZZ_TARGETS_H_

#include <string_view>

namespace baton::serialization::fuzz {

// The input is a data.pkl, whose storages are all zeros, or a whole legacy file.
bool Pickle(std::string_view input);
bool Zip(std::string_view input);
bool Safetensors(std::string_view input);
// The input is a .metadata, then "<shard>", then the bytes that stand for every shard.
bool Dcp(std::string_view input);

}  // namespace baton::serialization::fuzz

#endif  // BATON_SERIALIZATION_FUZZ_TARGETS_H_

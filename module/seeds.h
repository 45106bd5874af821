// Seeds that depend on what is being drawn, and not on which process draws it or in what order.
//
//   module::SeedGenerators(module::DeriveSeed(seed, "h.3"), device);
#ifndef BATON_MODULE_SEEDS_H_
#define BATON_MODULE_SEEDS_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <string_view>

namespace baton::module {

// Derives from `seed` an unrelated seed for each `part`. The results never change between releases
// or machines.
uint64_t DeriveSeed(uint64_t seed, uint64_t part);
uint64_t DeriveSeed(uint64_t seed, std::string_view part);

// Seeds LibTorch's default generator for the CPU, and for `device`.
void SeedGenerators(uint64_t seed, c10::Device device);

}  // namespace baton::module

#endif  // BATON_MODULE_SEEDS_H_

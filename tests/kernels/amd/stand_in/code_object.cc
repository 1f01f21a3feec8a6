#include "tests/kernels/amd/stand_in/code_object.h"

#include <elf.h>

#include <cstring>
#include <span>

#include "absl/strings/strip.h"

namespace sidewarp::testing::stand_in {
namespace {

constexpr int kFormatVersion5 = 3;

std::string_view ArchitectureOf(uint32_t flags) {
  const uint32_t machine = flags & 0xFF;
  return machine == 0x3F ? "gfx90a" : machine == 0x4C ? "gfx942" : machine == 0x4F ? "gfx950" : "";
}

template <class T>
const T* At(const void* image, uint64_t offset) {
  return reinterpret_cast<const T*>(static_cast<const char*>(image) + offset);
}

}  // namespace

std::optional<CodeObject> ReadCodeObject(const void* image) {
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return std::nullopt;
  const auto& header = *At<Elf64_Ehdr>(image, 0);
  if (header.e_machine != EM_AMDGPU || header.e_type != ET_DYN ||
      header.e_ident[EI_ABIVERSION] > kFormatVersion5) {
    return std::nullopt;
  }
  CodeObject code = {.architecture = ArchitectureOf(header.e_flags)};
  const std::span sections(At<Elf64_Shdr>(image, header.e_shoff), header.e_shnum);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_DYNSYM) continue;
    const std::span symbols(At<Elf64_Sym>(image, table.sh_offset),
                            table.sh_size / table.sh_entsize);
    for (const Elf64_Sym& symbol : symbols.subspan(1)) {
      if (symbol.st_shndx == SHN_UNDEF) return std::nullopt;  // Nothing would define it.
      std::string_view name = At<char>(image, sections[table.sh_link].sh_offset + symbol.st_name);
      if (!absl::ConsumeSuffix(&name, ".kd")) continue;
      const Elf64_Shdr& section = sections[symbol.st_shndx];
      code.kernels[std::string(name)] =
          *At<KernelDescriptor>(image, section.sh_offset + symbol.st_value - section.sh_addr);
    }
  }
  return code;
}

}  // namespace sidewarp::testing::stand_in

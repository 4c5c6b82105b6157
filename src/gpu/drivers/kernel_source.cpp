#include "gpu/drivers/kernel_source.hpp"

#include <cstdint>
#include <filesystem>
#include <iomanip>

#include "core/text.hpp"
#include "runtime/environment.hpp"
#include "runtime/files.hpp"

namespace tilemul::gpu {
namespace {

constexpr std::string_view name_prefix = "gpu/";  // Every name starts so, as on the host.

std::vector<SourceFile> load_files() {
  std::vector<SourceFile> files = {
#include "embedded_kernels.inc"
  };
  const std::filesystem::path directory = environment("TILEMUL_KERNEL_DIR");
  if (directory.empty()) return files;
  bool has_any = false;
  for (SourceFile& file : files) {
    if (auto text = read_file(directory / file.name.substr(name_prefix.size()))) {
      file.text = std::move(*text);
      has_any = true;
    }
  }
  if (!has_any) {
    refuse("TILEMUL_KERNEL_DIR is ", directory,
           ", which has no kernel file; point it at a copy of src/gpu, or unset it");
  }
  return files;
}

}  // namespace

const std::vector<SourceFile>& kernel_files() {
  static const std::vector<SourceFile> files = load_files();
  return files;
}

std::string hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return concat(std::hex, std::setfill('0'), std::setw(16), hash);
}

std::string define(std::initializer_list<Constant> constants) {
  std::string text;
  for (const Constant& constant : constants) {
    text.append("#define ").append(constant.name).append(" ").append(constant.value) += '\n';
  }
  return text;
}

KernelSource instantiate(std::string_view file, std::initializer_list<Constant> constants) {
  return {concat("tilemul_", std::filesystem::path(file).stem().string()),
          concat(define(constants), "#include \"", name_prefix, file, "\"\n")};
}

}  // namespace tilemul::gpu

#include "model/ops/cpu/gemm.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/console/progress.h"
#include "base/os/files.h"

namespace prefopt::ops::cpu {
namespace {

/// The type of `dnnl_sgemm` and `dnnl_gemm_bf16bf16f32`, which are row-major and return 0 on success.
using Gemm = int (*)(char order_a, char order_b, int64_t m, int64_t n, int64_t k, float alpha, const void* a,
                     int64_t leading_a, const void* b, int64_t leading_b, float beta, float* c,
                     int64_t leading_c);

constexpr const char* kBf16Gemm = "dnnl_gemm_bf16bf16f32";

/// Loads oneDNN with its symbols kept apart. LibTorch holds another version, and both export template code
/// over private types. Linked together, each runs the other's: the JIT then fails in silence, and GEMMs are
/// five times slower.
void* open_onednn() {
  if (std::string_view(PREFOPT_ONEDNN_LIBRARY).empty()) return nullptr;
  // AddressSanitizer aborts on RTLD_DEEPBIND.
  if (::dlsym(RTLD_DEFAULT, "__asan_init") != nullptr) return nullptr;
  // An installed binary has oneDNN in the lib/ beside its bin/.
  std::error_code unknown;
  const fs::path beside = fs::read_symlink("/proc/self/exe", unknown).parent_path().parent_path() / "lib" /
                          fs::path(PREFOPT_ONEDNN_LIBRARY).filename();
  const bool is_installed = beside.is_absolute() && fs::exists(beside, unknown);
  void* library = ::dlopen(is_installed ? beside.c_str() : PREFOPT_ONEDNN_LIBRARY,
                           RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND);
  if (library == nullptr)
    warn("cannot load " PREFOPT_ONEDNN_LIBRARY "; using LibTorch's GEMMs, which may be slower");
  return library;
}

void* onednn() {
  static void* const library = open_onednn();
  return library;
}

/// Looks up a function of oneDNN. Returns null if the library is not loaded.
template <class Function>
Function find_function(const char* name) {
  return onednn() != nullptr ? reinterpret_cast<Function>(::dlsym(onednn(), name)) : nullptr;
}

/// A matrix as BLAS describes it. The stride of a dimension of size 1 is ignored.
struct Storage {
  explicit Storage(const at::Tensor& matrix) {
    const int inner = matrix.size(1) == 1 || matrix.stride(1) == 1 ? 1 : 0;
    TORCH_CHECK(inner == 1 || matrix.size(0) == 1 || matrix.stride(0) == 1,
                "a GEMM needs dense rows or columns");
    order = inner == 1 ? 'N' : 'T';
    leading = matrix.size(1 - inner) == 1 ? matrix.size(inner) : matrix.stride(1 - inner);
  }

  char order;
  int64_t leading;
};

}  // namespace

void load_onednn() { onednn(); }

std::string describe_onednn() {
  // `dnnl_version_t` starts with its three numbers.
  const auto version = find_function<const int* (*)()>("dnnl_version");
  const auto instructions = find_function<int (*)()>("dnnl_get_effective_cpu_isa");
  if (version == nullptr || instructions == nullptr) return "";
  return fmt::format("{}.{}.{} for {:#x}", version()[0], version()[1], version()[2], instructions());
}

bool has_native_bf16() {
  // `dnnl_cpu_isa_avx512_core_bf16`. The later instruction sets, AMX among them, have all its bits.
  constexpr int kBf16Instructions = 0xe7;
  static const auto instructions = find_function<int (*)()>("dnnl_get_effective_cpu_isa");
  static const bool has_it = instructions != nullptr && find_function<Gemm>(kBf16Gemm) != nullptr &&
                             (instructions() & kBf16Instructions) == kBf16Instructions;
  return has_it;
}

bool onednn_gemm(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate,
                 float scale) {
  static const auto for_floats = find_function<Gemm>("dnnl_sgemm");
  static const auto for_bf16 = find_function<Gemm>(kBf16Gemm);
  const Gemm gemm = a.scalar_type() == at::kBFloat16 ? for_bf16 : for_floats;
  if (gemm == nullptr) return false;
  TORCH_CHECK(a.scalar_type() == b.scalar_type() && (gemm == for_bf16 || a.scalar_type() == at::kFloat),
              "a GEMM takes two factors in float32, or two in bf16");
  const Storage left(a), right(b), result(out);
  TORCH_CHECK(result.order == 'N', "a GEMM's result must be row-major");
  const int status =
      gemm(left.order, right.order, a.size(0), b.size(1), a.size(1), scale, a.data_ptr(), left.leading,
           b.data_ptr(), right.leading, accumulate ? 1 : 0, out.data_ptr<float>(), result.leading);
  constexpr int kOutOfMemory = 1;
  if (status == kOutOfMemory) throw std::bad_alloc();
  TORCH_CHECK(status == 0, "oneDNN failed on ", a.sizes(), " @ ", b.sizes(), " with status ", status);
  return true;
}

}  // namespace prefopt::ops::cpu

// oneDNN, which has no BLAS interface.
#include <array>
#include <string_view>

#include "peers/blas_shape.hpp"
#include "peers/libraries.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

using Status = int;
using Handle = void*;
using Dimensions = std::array<std::int64_t, 12>;
using Owned = std::unique_ptr<void, Status (*)(Handle)>;

struct Version {
  int major;
  int minor;
  int patch;
};

struct Binding {
  int role;
  Handle memory;
};

void check(Status status) {
  if (status != 0) fail(ErrorCode::runtime_failure, "oneDNN returned status ", status);
}

[[noreturn]] void lack_kernel(DType dtype) {
  fail(ErrorCode::unsupported_type, "no routine for ", to_string(dtype));
}

int type_code(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return 1;
    case DType::bf16:
      return 2;
    case DType::f32:
      return 3;
    case DType::i32:
      return 4;
    case DType::i8:
      return 5;
    default:
      lack_kernel(dtype);
  }
}

int algorithm_code(Activation activation) {
  constexpr std::array codes{0, 0x20, 0x31, 0x2b, 0x2c};  // In the order of `Activation`.
  return codes.at(static_cast<int>(activation));
}

PeerInfo describe(const SharedLibrary& library) {
  auto* name_isa = library.find<const char*(int)>("dnnl_cpu_isa2str");
  const Version& v = *call_symbol<const Version*>(library, "dnnl_version");
  const std::string version = concat(v.major, ".", v.minor, ".", v.patch);
  if (v.major != 3) {
    fail(ErrorCode::device_unavailable, library.path(), " is version ", version, "; install 3.x");
  }
  std::string isa =
      name_isa != nullptr ? name_isa(call_symbol(library, "dnnl_get_effective_cpu_isa")) : "";
  if (constexpr std::string_view prefix = "cpu_isa_"; isa.starts_with(prefix)) {
    isa.erase(0, prefix.size());
  }
  return {"oneDNN", version, isa, library.path(), outdated_warning(version, "3.6")};
}

class OneDnn final : public Peer {
 public:
  explicit OneDnn(const SharedLibrary& library)
      : Peer(describe(library)),
        library_(library),
        engine_(create("engine", "", /*CPU*/ 1, std::size_t{0})),
        stream_(create("stream", "", engine_.get(), /*in order*/ 1U)) {
    library.bind(query_, "dnnl_primitive_desc_query");
    library.bind(set_address_, "dnnl_memory_set_data_handle");
    library.bind(execute_, "dnnl_primitive_execute");
    library.bind(wait_, "dnnl_stream_wait");
  }

  void set_threads(int threads) override { set_host_threads(library_, threads); }

  std::vector<Routine> routines(const Case& product, Precision /*precision*/) override {
    if (product.variant.scales != Scale::none)
      fail(ErrorCode::unsupported_type, "it is not raced with scales");
    if (product.variant.residual)
      fail(ErrorCode::unsupported_type, "it is not raced with a residual");
    const Call x = product.placeholders(Device::cpu());
    std::vector<Routine> all{routine(x, false)};
    if (product.n == 1 && !x.options.bias) {  // Its kernels for a vector prefer it on the left.
      all.push_back(
          routine({x.b.transposed(), x.a.transposed(), x.c.transposed(), x.options}, true));
    }
    return all;
  }

  bool goes_beyond_blas() const override { return true; }

 private:
  static constexpr std::array roles{1, 33, 17, 41};  // Source, weights, destination and any bias.
  using Addresses = std::array<const void*, roles.size()>;

  struct Primitive {
    Owned handle;
    std::vector<Owned> memories{};
    std::vector<Binding> bindings{};
    Addresses addresses{};
  };

  // Calls dnnl_<kind>_create<variant>. `kind` names the function that destroys it, less "matmul_".
  template <class... Parameters>
  Owned create(const std::string& kind, const char* variant, Parameters... parameters) const {
    Status (*destroy)(Handle) = nullptr;
    const std::string family = kind.starts_with("matmul_") ? "primitive_desc" : kind;
    library_.bind(destroy, concat("dnnl_", family, "_destroy").c_str());
    Handle handle = nullptr;
    constexpr Status unimplemented = 3;
    const Status status =
        call_symbol(library_, concat("dnnl_", kind, "_create", variant), &handle, parameters...);
    if (status != unimplemented) check(status);
    return {handle, destroy};
  }

  Owned describe_matrix(const ConstView& view, bool batched) const {
    const Dimensions sizes{view.batch, view.rows, view.cols};
    const bool by_rows = view.rows == 1 || (view.col_stride == 1 && view.row_stride == view.cols);
    const Dimensions strides{view.batch_stride, by_rows ? view.cols : 1, by_rows ? 1 : view.rows};
    const int skipped = batched ? 0 : 1;
    return create("memory_desc", "_with_strides", 3 - skipped, sizes.data() + skipped,
                  type_code(view.dtype), strides.data() + skipped);
  }

  Owned describe_activation(Activation activation) const {
    Owned attributes = create("primitive_attr", "");
    if (activation == Activation::none) return attributes;
    const Owned steps = create("post_ops", "");
    check(call_symbol(library_, "dnnl_post_ops_append_eltwise", steps.get(),
                      algorithm_code(activation),
                      /*alpha*/ activation == Activation::silu ? 1.0F : 0.0F, /*beta*/ 0.0F));
    check(call_symbol(library_, "dnnl_primitive_attr_set_post_ops", attributes.get(), steps.get()));
    return attributes;
  }

  Routine routine(const Call& like, bool swapped) const {
    constexpr int implementation_name = 8;
    const bool batched = like.c.batch != 1;
    std::vector<Owned> matrices;
    for (const ConstView& view : {like.a, like.b, like.c})
      matrices.push_back(describe_matrix(view, batched));
    if (like.options.bias) matrices.push_back(describe_matrix(*like.options.bias, batched));
    const Owned plan =
        create("matmul_primitive_desc", "", engine_.get(), matrices[0].get(), matrices[1].get(),
               like.options.bias ? matrices[3].get() : nullptr, matrices[2].get(),
               describe_activation(like.options.activation).get());
    const char* name = "ref";
    if (plan) check(query_(plan.get(), implementation_name, 0, static_cast<void*>(&name)));
    // Its reference loops would take minutes for a large case.
    if (std::string_view(name).starts_with("ref")) lack_kernel(like.a.dtype);

    const auto primitive =
        std::make_shared<Primitive>(Primitive{create("primitive", "", plan.get())});
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      primitive->memories.push_back(
          create("memory", "", matrices[i].get(), engine_.get(), Handle{}));
      primitive->bindings.push_back({roles.at(i), primitive->memories[i].get()});
    }
    return {name, [this, primitive, swapped](const Call& x, Stream) {
              run(*primitive,
                  {address_of(swapped ? x.b : x.a), address_of(swapped ? x.a : x.b), result_of(x),
                   x.options.bias ? address_of(*x.options.bias) : nullptr});
            }};
  }

  void run(Primitive& primitive, const Addresses& addresses) const {
    if (addresses != primitive.addresses) {
      for (std::size_t i = 0; i < primitive.bindings.size(); ++i) {
        check(set_address_(primitive.bindings[i].memory, addresses[i]));
      }
      primitive.addresses = addresses;
    }
    check(execute_(primitive.handle.get(), stream_.get(),
                   static_cast<int>(primitive.bindings.size()), primitive.bindings.data()));
    check(wait_(stream_.get()));
  }

  SharedLibrary library_;
  Owned engine_;
  Owned stream_;
  Status (*query_)(Handle, int what, int index, void* answer) = nullptr;
  Status (*set_address_)(Handle, const void*) = nullptr;
  Status (*execute_)(Handle, Handle stream, int count, const Binding*) = nullptr;
  Status (*wait_)(Handle) = nullptr;
};

}  // namespace

std::shared_ptr<Peer> make_onednn_peer(const SharedLibrary& library) {
  return std::make_shared<OneDnn>(library);
}

}  // namespace tilemul::cli

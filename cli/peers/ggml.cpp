// llama.cpp's ggml, which quantises A to 8 bits and multiplies it by weights in its own formats.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <map>

#include "host_memory.hpp"
#include "peers/blas_shape.hpp"
#include "peers/ggml_formats.hpp"
#include "peers/libraries.hpp"
#include "strings.hpp"
#include "tools/devices.hpp"
#include "tools/support.hpp"
#include "tools/verification.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;
using std::size_t;

using Handle = void*;  // Any of ggml's objects. We look into none.
using Owned = std::unique_ptr<void, void (*)(Handle)>;

struct ContextParameters {
  size_t bytes;
  void* memory;
  bool no_alloc;  // Tensors get their data from a buffer, later.
};

// The CPU back end, with its threads.
class Ggml {
 public:
  explicit Ggml(SharedLibrary library) : library_(std::move(library)) {
    // It would print a line for each tensor that it repacks.
    const auto log = +[](int level, const char* text, void* /*user_data*/) {
      constexpr int error = 4;
      if (level == error) std::fputs(text, stderr);
    };
    call<void>("log_set", log, Handle{});
    library_.bind(compute_, "ggml_backend_graph_compute");
    backend_ = call("backend_cpu_init");
    // `ggml_threadpool_params` has a byte for each of up to 512 cores, and a few numbers.
    alignas(std::max_align_t) std::array<std::byte, 4096> parameters{};
    call<void>("threadpool_params_init", parameters.data(), default_threads());
    call<void>("backend_cpu_set_threadpool", backend_, call("threadpool_new", parameters.data()));
    set_threads(default_threads());
  }

  // At most as many as its pool was made with.
  void set_threads(int threads) const {
    call<void>("backend_cpu_set_n_threads", backend_, threads);
  }

  template <class Result = Handle, class... Parameters>
  Result call(const std::string& name, Parameters... arguments) const {
    return call_symbol<Result>(library_, "ggml_" + name, arguments...);
  }

  Owned own(Handle object, const std::string& destructor) const {
    if (object == nullptr) fail(ErrorCode::out_of_memory, "it has no memory left");
    void (*destroy)(Handle) = library_.require("ggml_" + destructor);
    return {object, destroy};
  }

  // With room for a graph of one product.
  Owned context() const {
    const size_t bytes = call<size_t>("graph_overhead") + 3 * call<size_t>("tensor_overhead");
    return own(call("init", ContextParameters{bytes, nullptr, true}), "free");
  }

  Handle f32_rows(const Owned& context, int64_t rows, int64_t k) const {
    constexpr int f32 = 0;
    return call("new_tensor_2d", context.get(), f32, k, rows);
  }

  // The plain type of buffer, and those that repack weights for this processor.
  std::vector<Handle> buffer_types() const {
    std::vector<Handle> types{call("backend_cpu_buffer_type")};
    auto* extra_types =
        call<Handle* (*)(Handle)>("backend_reg_get_proc_address", call("backend_cpu_reg"),
                                  "ggml_backend_dev_get_extra_bufts");
    Handle* extra = extra_types ? extra_types(call("backend_get_device", backend_)) : nullptr;
    while (extra != nullptr && *extra != nullptr) types.push_back(*extra++);
    return types;
  }

  // Whether it multiplies such weights, in the type of buffer that they have.
  bool multiplies(Handle weights, int64_t k) const {
    const Owned scratch = context();
    return call<bool>("backend_supports_op", backend_,
                      call("mul_mat", scratch.get(), weights, f32_rows(scratch, 1, k)));
  }

  void compute(Handle graph) const {
    if (const int status = compute_(backend_, graph); status != 0)
      fail(ErrorCode::runtime_failure, "ggml_backend_graph_compute returned ", status);
  }

 private:
  SharedLibrary library_;
  int (*compute_)(Handle backend, Handle graph) = nullptr;
  Handle backend_ = nullptr;  // It lasts as long as the library, which is never unloaded.
};

// Standard normal weights, as ggml quantises them, in each type of buffer that it multiplies from.
struct GgmlWeights {
  struct Copy {
    Owned context;
    Owned buffer;
    Handle tensor;
  };

  // The copies that calls rotate through, in one type of buffer.
  struct Rotation {
    std::string name;
    std::vector<Copy> copies{};
  };

  std::vector<Rotation> rotations;
  Packed values;

  GgmlWeights(const Ggml& ggml, const GgmlFormat& format, int64_t k, int64_t n) {
    const int64_t column_bytes = k / format.block_weights * format.block_bytes;
    std::vector<std::uint8_t> blocks(n * column_bytes);
    std::vector<float> columns(default_threads() * k);
    ggml.call<void>("quantize_init", format.type);
    parallel_for(n, {default_threads()}, [&](int64_t col, int thread) {
      float* column = &columns[thread * k];
      // A's seeds count up from 0. A column that equalled a row would hide the relative error.
      tools::fill_random(row_major(DType::f32, column, 1, k), ~col);
      ggml.call<size_t>("quantize_chunk", format.type, column, &blocks[col * column_bytes],
                        /*start=*/int64_t{0}, /*rows=*/int64_t{1}, k, /*importances=*/Handle{});
    });
    values = read_ggml_blocks(format, blocks.data(), k, n);

    const int64_t copies = weight_copies_on_host(std::ssize(blocks));
    for (Handle type : ggml.buffer_types()) {
      Rotation rotation{lower_case(concat(to_string(format.format), " ",
                                          ggml.call<const char*>("backend_buft_name", type)))};
      for (int64_t i = 0; i < copies; ++i) {
        Owned context = ggml.context();
        Handle tensor = ggml.call("new_tensor_2d", context.get(), format.type, k, n);
        Owned buffer =
            ggml.own(ggml.call("backend_alloc_ctx_tensors_from_buft", context.get(), type),
                     "backend_buffer_free");
        if (!ggml.multiplies(tensor, k)) break;
        ggml.call<void>("backend_tensor_set", tensor, blocks.data(), size_t{0}, blocks.size());
        rotation.copies.push_back({std::move(context), std::move(buffer), tensor});
      }
      if (!rotation.copies.empty()) rotations.push_back(std::move(rotation));
    }
  }
};

// One product, which reads A and writes C where they lie.
class GgmlGraph {
 public:
  GgmlGraph(const Ggml& ggml, Handle weights, const Call& x)
      : a_(address_of(x.a)), c_(address_of(x.c)), context_(ggml.context()) {
    const auto place = [&](Handle tensor, const void* data) {
      const auto bytes = ggml.call<size_t>("nbytes", tensor);
      buffers_.push_back(
          ggml.own(ggml.call("backend_cpu_buffer_from_ptr", data, bytes), "backend_buffer_free"));
      ggml.call<void>("backend_tensor_alloc", buffers_.back().get(), tensor, data);
      return tensor;
    };
    Handle a = place(ggml.f32_rows(context_, x.a.rows, x.a.cols), a_);
    Handle c = place(ggml.call("mul_mat", context_.get(), weights, a), c_);
    graph_ = ggml.call("new_graph", context_.get());
    ggml.call<void>("build_forward_expand", graph_, c);
  }

  bool serves(const Call& x) const { return address_of(x.a) == a_ && address_of(x.c) == c_; }
  Handle get() const { return graph_; }

 private:
  const void* a_;
  const void* c_;
  Owned context_;
  std::vector<Owned> buffers_;
  Handle graph_ = nullptr;
};

// Those that compete with the case's weights.
std::vector<WeightFormat> rival_formats(Quantization quantization) {
  if (quantization.bits == 0) refuse("it is raced only with --bits or --weights");
  if (quantization.format != WeightFormat::by_bits) return {quantization.format};
  if (quantization.bits == 8) return {WeightFormat::q8_0};
  if (quantization.group != 32) refuse("it has 4 bits only in groups of 32; pass --group 32");
  return {WeightFormat::q4_0, WeightFormat::q4_k};
}

class GgmlPeer final : public Peer {
 public:
  GgmlPeer(SharedLibrary library, PeerInfo info)
      : Peer(std::move(info)), ggml_(std::move(library)) {}

  bool goes_beyond_blas() const override { return true; }
  bool quantizes_weights() const override { return true; }
  void set_threads(int threads) override { ggml_.set_threads(threads); }

  std::vector<Routine> routines(const Case& product, Precision /*precision*/) override {
    const std::vector<WeightFormat> names = rival_formats(product.variant.quantization);
    if (product.dtype != DType::f32 || product.out_dtype() != DType::f32)
      refuse("it multiplies quantised weights only in f32");
    if (product.layout[0] == 'T') refuse("no routine for a transposed A");
    if (product.batch != 1 || product.variant.groups != 0 || product.variant.is_fused())
      refuse("it is not raced with a batch, groups or an epilogue");

    std::vector<Routine> all;
    for (const WeightFormat name : names) {
      const GgmlFormat* format = find_ggml_format(name);
      if (format == nullptr || !knows(*format)) refuse("it is not raced with ", to_string(name));
      if (product.k % format->block_weights == 0) {
        add_routines(all, weights_for(*format, product));
      } else if (all.empty()) {
        refuse("its ", to_string(name), " needs a K that is a multiple of ", format->block_weights);
      }
    }
    return all;
  }

 private:
  bool knows(const GgmlFormat& format) const {
    const auto* name = ggml_.call<const char*>("type_name", format.type);
    return name != nullptr && lower_case(name) == to_string(format.format);
  }

  // Quantising takes seconds, so weights are kept while the cases differ only in M.
  std::shared_ptr<const GgmlWeights> weights_for(const GgmlFormat& format, const Case& product) {
    std::erase_if(weights_, [&](const auto& entry) {
      const PackedLayout& layout = entry.second->values.layout();
      return layout.rows != product.k || layout.cols != product.n;
    });
    if (!weights_.contains(format.type)) {
      weights_.emplace(format.type,
                       std::make_shared<GgmlWeights>(ggml_, format, product.k, product.n));
    }
    return weights_.at(format.type);
  }

  void add_routines(std::vector<Routine>& all,
                    const std::shared_ptr<const GgmlWeights>& weights) const {
    for (const GgmlWeights::Rotation& rotation : weights->rotations) {
      const auto multiply = [this, &rotation, graphs = std::vector<std::shared_ptr<GgmlGraph>>(),
                             next = size_t{0}](const Call& x, Stream) mutable {
        if (graphs.empty() || !graphs[0]->serves(x)) {
          graphs.clear();
          for (const GgmlWeights::Copy& copy : rotation.copies)
            graphs.push_back(std::make_shared<GgmlGraph>(ggml_, copy.tensor, x));
        }
        ggml_.compute(graphs[next++ % graphs.size()]->get());
      };
      all.push_back({rotation.name, multiply, {weights, &weights->values}});
    }
  }

  Ggml ggml_;
  std::map<int, std::shared_ptr<const GgmlWeights>> weights_;  // By type.
};

}  // namespace

std::shared_ptr<Peer> make_ggml_peer(const SharedLibrary& library) {
  auto* version = library.find<const char*()>("ggml_version");
  PeerInfo info{"ggml", version != nullptr ? version() : "", "generic", library.path(), ""};
  // Its instruction sets are fixed when it is built, and some packages have none.
  call_symbol<void>(library, "ggml_cpu_init");
  const std::vector<std::string> ours = tools::instruction_sets();
  for (const char* set : {"neon", "avx2", "avx512"}) {
    if (call_symbol(library, concat("ggml_cpu_has_", set)) != 0) {
      info.kernel = set;
    } else if (std::ranges::count(ours, set) != 0) {
      info.warning = "generic kernels for this processor";
    }
  }
  return std::make_shared<GgmlPeer>(library, std::move(info));
}

}  // namespace tilemul::cli

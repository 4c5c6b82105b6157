#include "cases/model.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "formats/json_file.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;
using Keys = std::initializer_list<const char*>;

// Far above any model's, and low enough that a product of two cannot overflow.
constexpr int64_t largest_size = int64_t{1} << 24;

// The language model's settings. A multimodal model nests them, and may leave some outside.
class Config {
 public:
  explicit Config(const std::string& path) : outer_(JsonObject::read(path)), inner_(outer_) {
    for (const char* key : {"thinker_config", "text_config", "llm_config", "language_config"}) {
      if (inner_.has(key)) inner_ = inner_.object(key);
    }
  }

  const JsonObject& settings() const { return inner_; }

  // The first of the synonyms that is present.
  int64_t size(Keys keys, std::optional<int64_t> fallback = {}) const {
    for (const char* key : keys) {
      if (inner_.has(key)) return inner_.integer(key, fallback == 0 ? 0 : 1, largest_size);
    }
    if (fallback) return *fallback;
    inner_.refuse_member(*keys.begin(), "add it, or name a language model's config.json");
  }

  int64_t vocabulary() const {
    return size({"vocab_size"}, outer_.integer("vocab_size", 1, largest_size, 0));
  }

  DType dtype(DType usual) const {
    for (const JsonObject* level : {&inner_, &outer_}) {
      for (const char* key : {"dtype", "torch_dtype"}) {
        const std::string name = level->text(key, "auto");
        try {
          if (name != "auto") return parse_type(name);
        } catch (const Error& error) {
          level->refuse_member(key, error.what());
        }
      }
    }
    return usual;
  }

 private:
  JsonObject outer_;
  JsonObject inner_;
};

struct Model {
  int64_t layers;
  int64_t hidden;
  int64_t query_width;
  int64_t key_width;
  int64_t intermediate;
  int64_t vocabulary;
  bool gated;
  bool weights_are_in_by_out;  // GPT-2's Conv1D; a Linear layer's are out by in.
  int64_t expert_layers = 0;
  int64_t experts = 0;
  int64_t experts_per_token = 0;
  int64_t expert_intermediate = 0;
  int64_t shared_intermediate = 0;
};

// SiLU comes with a gate; GELU and ReLU come without, except in Gemma.
bool is_gated(const JsonObject& settings) {
  if (settings.text("model_type", "").starts_with("gemma")) return true;
  const std::string activation = settings.text(
      "hidden_act", settings.text("activation_function", settings.has("n_embd") ? "gelu" : "silu"));
  return activation == "silu" || activation == "swish" || activation.ends_with("glu");
}

void read_experts(const Config& config, Model& model) {
  model.experts = config.size({"num_local_experts", "num_experts", "n_routed_experts"}, 0);
  if (model.experts <= 1) return;
  model.experts_per_token = config.settings().integer("num_experts_per_tok", 1, model.experts);
  model.expert_intermediate = config.size({"moe_intermediate_size"}, model.intermediate);
  model.shared_intermediate = config.size({"shared_expert_intermediate_size"}, 0) +
                              config.size({"n_shared_experts"}, 0) * model.expert_intermediate;
  const int64_t step = config.size({"decoder_sparse_step"}, 1);
  // Every `step`th layer from the `first` has experts, unless it is listed as dense.
  const int64_t first = std::min(config.size({"first_k_dense_replace"}, 0), model.layers);
  model.expert_layers = model.layers / step - first / step;
  const std::vector<int64_t> dense = config.settings().integers("mlp_only_layers");
  for (const int64_t layer : std::set(dense.begin(), dense.end())) {
    if (layer >= first && layer < model.layers && (layer + 1) % step == 0) --model.expert_layers;
  }
}

Model describe_model(const Config& config) {
  constexpr const char* cure =
      "such a model's layers are not known, so trace a run of it with "
      "TILEMUL_TRACE and use --shapes";
  const JsonObject& settings = config.settings();
  if (settings.has("kv_lora_rank")) settings.refuse_member("kv_lora_rank", cure);
  if (settings.flag("is_encoder_decoder", false))
    settings.refuse_member("is_encoder_decoder", cure);

  const int64_t hidden = config.size({"hidden_size", "n_embd", "d_model", "dim"});
  const int64_t heads = config.size({"num_attention_heads", "n_head", "n_heads"});
  const int64_t head_width = config.size({"head_dim"}, ceil_div(hidden, heads));
  const int64_t key_heads = config.size({"num_key_value_heads", "num_kv_heads"},
                                        settings.flag("multi_query", false) ? 1 : heads);
  const bool gated = is_gated(settings);
  Model model{.layers = config.size({"num_hidden_layers", "n_layer", "n_layers", "num_layers"}),
              .hidden = hidden,
              .query_width = heads * head_width,
              .key_width = key_heads * head_width,
              .intermediate = config.size({"intermediate_size", "n_inner", "ffn_dim", "hidden_dim",
                                           "moe_intermediate_size"},
                                          gated ? std::nullopt : std::optional(4 * hidden)),
              .vocabulary = config.vocabulary(),
              .gated = gated,
              .weights_are_in_by_out =
                  settings.text("model_type", settings.has("n_embd") ? "gpt2" : "") == "gpt2"};
  read_experts(config, model);
  return model;
}

void add_pass(const Model& model, int64_t tokens, DType dtype, CaseList& cases) {
  const std::string suite = tokens == 1 ? "decode" : concat("prefill-", tokens);
  const char* layout = model.weights_are_in_by_out ? "NN" : "NT";
  const auto add = [&](const std::string& label, int64_t m, int64_t n, int64_t k, int64_t count) {
    if (n != 0 && k != 0 && count != 0) cases.add({suite, dtype, layout, m, n, k, 1, count, label});
  };
  const auto add_mlp = [&](const std::string& prefix, int64_t m, int64_t width, int64_t count) {
    add(prefix + (model.gated ? "gate_up" : "up"), m, model.gated ? 2 * width : width, model.hidden,
        count);
    add(prefix + "down", m, model.hidden, width, count);
  };
  add("qkv", tokens, model.query_width + 2 * model.key_width, model.hidden, model.layers);
  add("attention_out", tokens, model.hidden, model.query_width, model.layers);
  add_mlp("", tokens, model.intermediate, model.layers - model.expert_layers);
  if (model.expert_layers != 0) {
    // Tokens are taken to spread evenly over the experts.
    const int64_t visits = tokens * model.experts_per_token;
    const int64_t active = std::min(model.experts, visits);
    add("router", tokens, model.experts, model.hidden, model.expert_layers);
    add_mlp("expert_", ceil_div(visits, active), model.expert_intermediate,
            model.expert_layers * active);
    add_mlp("shared_", tokens, model.shared_intermediate, model.expert_layers);
  }
  layout = "NT";
  add("lm_head", 1, model.vocabulary, model.hidden, 1);  // Only the last token's logits are needed.
}

}  // namespace

std::vector<Case> read_model(const std::string& path, const std::vector<int64_t>& tokens,
                             DType usual) {
  std::error_code ignored;
  const Config config(std::filesystem::is_directory(path, ignored) ? path + "/config.json" : path);
  const Model model = describe_model(config);
  if (model.vocabulary == 0) print_note(path + " has no vocab_size, so lm_head is left out");
  CaseList cases;
  for (const int64_t count : tokens) add_pass(model, count, config.dtype(usual), cases);
  return cases.all();
}

}  // namespace tilemul::cli

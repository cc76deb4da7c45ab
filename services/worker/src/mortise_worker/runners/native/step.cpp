// One step of a model. `runner.py` owns the weights and the cache, and has checked every index.
#include <map>

#include "attention.h"
#include "experts.h"
#include "linear.h"
#include "pool.h"

namespace mortise {

// These two are mirrored in runner.py. `Layout` in layout.py says what the numbers mean.
struct Model {
  int32_t layers, heads, key_heads, head_size, pages;
  int32_t narrow_cache;                // whether the cache holds `Narrow` and not `Operand`
  int32_t experts, experts_per_token;  // zero in a dense model
  int32_t gelu;                        // whether the activation is GELU and not SiLU
  int32_t rotaries;
  float epsilon, embedding_scale, query_scale, residual_scale, logit_scale;
  float score_cap, logit_cap;  // zero for none
  // A panel of gate_up is half gates and half ups. It and down have a map for each expert of each layer.
  Linear embedding, qkv, attention_out, router, gate_up, down, head;
  const float *attention_norms, *mlp_norms, *final_norm;
  const float *query_norms, *key_norms, *attention_output_norms, *mlp_output_norms;  // null where the model has none
  const float *frequencies, *rotary_scales;                                          // for each rotary
  const int32_t *windows, *rotary_of;  // for each layer; a rotary of -1 is none
  void* cache;                         // [layers, pages, key heads, keys or values, kPageTokens * head size]
};

struct Chunk {
  int32_t position, tokens, outputs, pages;
};

class Stepper {
 public:
  Stepper(const Model& model, int threads) : model_(model), pool_(threads), attention_(threads) {}

  void step(const Chunk* chunks, int count, const int32_t* tokens, const int32_t* pages, const uint32_t* wanted,
            float* logits) {
    lay_out(chunks, count, pages);
    each_row(rows(), [&](int row) { embed(row, tokens[row]); });
    for (int layer = 0; layer < model_.layers; ++layer) {
      write_cache(layer);
      // Of the last layer, the other tokens need only their keys and values.
      if (layer == model_.layers - 1) keep_outputs();
      if (rows() == 0) return;
      attend(layer);
      model_.experts ? mix_experts(layer) : feed_forward(layer);
    }
    write_logits(wanted, logits);
  }

 private:
  struct Token {
    int position, page;
    bool newest;
  };

  int rows() const { return runs_.empty() ? 0 : runs_.back().row + runs_.back().count; }
  int width() const { return model_.embedding.inputs; }
  int heads_per_key() const { return model_.heads / model_.key_heads; }
  // Enough for a task to reuse the keys that it reads, and few enough for a thread's scores to take little memory.
  int group_tokens() const { return std::max(1, std::clamp((1 << 19) / longest_, 16, 48) / heads_per_key()); }

  void lay_out(const Chunk* chunks, int count, const int32_t* pages) {
    runs_.clear(), outputs_.clear(), tokens_.clear(), groups_.clear();
    longest_ = 0;
    for (const Chunk* chunk = chunks; chunk < chunks + count; pages += chunk++->pages) {
      const Run run{rows(), chunk->position, chunk->tokens, pages};
      runs_.push_back(run);
      if (const int last = chunk->outputs) outputs_.push_back({rows() - last, run.end() - last, last, pages});
      for (int at = run.position; at < run.end(); ++at)
        tokens_.push_back({at, pages[at / kPageTokens], at + 1 == run.end()});
      longest_ = std::max(longest_, run.end());
    }
    hidden_.reshape(rows(), width());
    normalised_.reshape(rows(), width());
    rotation_.reshape(rows(), model_.rotaries * model_.head_size);
    qkv_.reshape(rows(), model_.qkv.panels * kTileColumns);
    attended_.reshape(rows(), model_.attention_out.inputs);
    const int slots = rows() * std::max(1, model_.experts_per_token);
    activated_.reshape(slots, model_.down.inputs);
    if (model_.experts || model_.attention_output_norms) results_.reshape(slots, width());
    if (model_.experts) lined_up_.reshape(slots, width());
    expert_scores_.reshape(rows(), model_.router.panels * kTileColumns);
    for (Attention& attention : attention_)
      attention.reserve(group_tokens() * heads_per_key(), model_.head_size, longest_);
  }

  void keep_outputs() {
    runs_.clear(), groups_.clear();
    for (const Run& run : outputs_) {
      const int to = rows();
      std::memmove(hidden_[to], hidden_[run.row], run.count * hidden_.stride() * sizeof(float));
      std::memmove(qkv_[to], qkv_[run.row], run.count * qkv_.stride() * sizeof(float));
      runs_.push_back({to, run.position, run.count, run.pages});
    }
  }

  void embed(int row, int token) {
    model_.embedding.read_row(token, hidden_[row]);
    for (int at = 0; at < width(); ++at) hidden_[row][at] *= model_.embedding_scale;
    for (int rotary = 0, half = model_.head_size / 2; rotary < model_.rotaries; ++rotary) {
      float* const to = rotation_[row] + rotary * model_.head_size;
      for (int at = 0; at < half; ++at) {
        const float angle = tokens_[row].position * model_.frequencies[rotary * half + at];
        to[at] = std::cos(angle) * model_.rotary_scales[rotary];
        to[half + at] = std::sin(angle) * model_.rotary_scales[rotary];
      }
    }
  }

  void write_cache(int layer) {
    normalise_hidden(model_.attention_norms + layer * width(), model_.qkv);
    pool_.run(model_.qkv.panels, [&](int panel, int) { model_.qkv.write(layer, panel, normalised_, 0, rows(), qkv_); });
    const int size = model_.head_size;
    // By key head, so that threads do not write to the same lines of a page.
    pool_.run(model_.key_heads, [&](int key_head, int) {
      for (int row = 0; row < rows(); ++row) {
        float* const queries = qkv_[row] + key_head * heads_per_key() * size;
        float* const key = qkv_[row] + (model_.heads + key_head) * size;
        for (int head = 0; head < heads_per_key(); ++head)
          position_head(layer, row, queries + head * size, model_.query_norms, model_.query_scale);
        position_head(layer, row, key, model_.key_norms, 1);
        const Token& token = tokens_[row];
        with_cache(layer, key_head, [&](const auto& cache) {
          cache.write(token.page, token.position % kPageTokens, key, key + model_.key_heads * size, token.newest);
        });
      }
    });
  }

  // Normalises, rotates and scales a query or a key, in place.
  void position_head(int layer, int row, float* head, const float* norms, float scale) {
    const int size = model_.head_size, half = size / 2;
    if (norms) normalise(head, norms + layer * size, size, model_.epsilon, head);
    const int rotary = model_.rotary_of[layer];
    for (int at = 0; at < half; at += kLanes) {
      const Floats cos = rotary < 0 ? splat(1) : load<Floats>(rotation_[row] + rotary * size + at);
      const Floats sin = rotary < 0 ? splat(0) : load<Floats>(rotation_[row] + rotary * size + half + at);
      const Floats x = load<Floats>(head + at), y = load<Floats>(head + half + at);
      store(head + at, (x * cos - y * sin) * scale);
      store(head + half + at, (y * cos + x * sin) * scale);
    }
  }

  void attend(int layer) {
    const int window = std::min(model_.windows[layer], longest_);
    std::vector<Group>& groups = groups_[window];
    if (groups.empty()) {
      // Smaller groups where large ones would leave threads without a task.
      const int even = ceil_div(rows() * model_.key_heads, 3 * pool_.size());
      groups = group_runs(runs_, std::min(even, group_tokens()), window == longest_);
    }
    const int count = int(groups.size());
    pool_.run(count * model_.key_heads, [&](int task, int thread) {
      const int key_head = task / count, column = key_head * heads_per_key() * model_.head_size;
      with_cache(layer, key_head, [&](const auto& cache) {
        attention_[thread].attend(groups[task % count], cache, heads_per_key(), window, model_.score_cap, column, qkv_,
                                  attended_.values);
      });
    });
    add_to_hidden(model_.attention_out, layer, attended_, model_.attention_output_norms);
  }

  void feed_forward(int layer) {
    normalise_hidden(model_.mlp_norms + layer * width(), model_.gate_up);
    pool_.run(model_.gate_up.panels / 2, [&](int pair, int) { activate(layer, pair, normalised_, 0, rows()); });
    add_to_hidden(model_.down, layer, activated_, model_.mlp_output_norms);
  }

  // Two panels to a task, whose outputs then fill whole cache lines.
  void activate(int map, int pair, Activations& input, int begin, int end) {
    for (int panel = 2 * pair; panel < 2 * pair + 2; ++panel)
      model_.gate_up.apply(map, panel, input, begin, end, [&](int row, Floats gate, Floats up) {
        // GELU's form with tanh is SiLU's with another argument for the sigmoid.
        const Floats argument = model_.gelu ? gate * (1.5957691f + 0.071354816f * gate * gate) : gate;
        store(activated_.values[row] + panel * kLanes, gate / (1.f + exponential(-argument)) * up);
      });
  }

  void mix_experts(int layer) {
    route(layer);
    const auto each_expert = [&](int tasks, auto visit) {
      pool_.run(int(routing_.shares().size()) * tasks, [&](int task, int) {
        const Routing::Share& share = routing_.shares()[task / tasks];
        visit(layer * model_.experts + share.expert, task % tasks, share.begin, share.end);
      });
    };
    each_expert(model_.gate_up.panels / 2,
                [&](int map, int pair, int begin, int end) { activate(map, pair, lined_up_, begin, end); });
    prepare(model_.down, activated_, rows() * model_.experts_per_token);
    each_expert(model_.down.panels, [&](int map, int panel, int begin, int end) {
      model_.down.write(map, panel, activated_, begin, end, results_);
    });
    each_row(rows(), [&](int row) {
      for (int rank = 0; rank < model_.experts_per_token; ++rank) {
        const Routing::Choice& choice = routing_.choices(row)[rank];
        add_row(row, results_[choice.slot], choice.weight);
      }
    });
  }

  void route(int layer) {
    normalise_hidden(model_.mlp_norms + layer * width(), model_.gate_up);
    pool_.run(model_.router.panels,
              [&](int panel, int) { model_.router.write(layer, panel, normalised_, 0, rows(), expert_scores_); });
    routing_.reset(rows(), model_.experts, model_.experts_per_token);
    each_row(rows(), [&](int row) { routing_.choose(row, expert_scores_[row]); });
    routing_.line_up();
    each_row(rows(), [&](int row) {
      for (int rank = 0; rank < model_.experts_per_token; ++rank)
        model_.gate_up.copy(normalised_, row, lined_up_, routing_.choices(row)[rank].slot);
    });
  }

  // `wanted` has a bit for each token. A panel in which none is set is not read, and its logits are minus infinity.
  void write_logits(const uint32_t* wanted, float* logits) {
    normalise_hidden(model_.final_norm, model_.head);
    const size_t stride = size_t(model_.head.panels) * kTileColumns;
    const Floats never = splat(-std::numeric_limits<float>::infinity());
    const auto finished = [&](Floats values) {
      return model_.logit_cap ? capped(values * model_.logit_scale, model_.logit_cap) : values * model_.logit_scale;
    };
    pool_.run(model_.head.panels, [&](int panel, int) {
      const int first = panel * kTileColumns;
      const auto write = [&](int row, Floats left, Floats right) {
        store(logits + row * stride + first, left);
        store(logits + row * stride + first + kLanes, right);
      };
      if (!wanted || wanted[first / 32] >> first % 32 << (32 - kTileColumns))
        model_.head.apply(0, panel, normalised_, 0, rows(),
                          [&](int row, Floats left, Floats right) { write(row, finished(left), finished(right)); });
      else
        for (int row = 0; row < rows(); ++row) write(row, never, never);
    });
  }

  void normalise_hidden(const float* weights, const Linear& reader) {
    each_row(rows(), [&](int row) {
      normalise(hidden_[row], weights, width(), model_.epsilon, normalised_.values[row]);
      reader.prepare(normalised_, row);
    });
  }

  void prepare(const Linear& reader, Activations& input, int count) {
    if (reader.is_quantised()) each_row(count, [&](int row) { reader.prepare(input, row); });
  }

  // Adds the outputs of a block's last map, after their `norms` if the model has any.
  void add_to_hidden(const Linear& linear, int layer, Activations& input, const float* norms) {
    prepare(linear, input, rows());
    if (norms) {
      pool_.run(linear.panels, [&](int panel, int) { linear.write(layer, panel, input, 0, rows(), results_); });
      return each_row(rows(), [&](int row) {
        normalise(results_[row], norms + layer * width(), width(), model_.epsilon, results_[row]);
        add_row(row, results_[row], 1);
      });
    }
    pool_.run(linear.panels, [&](int panel, int) {
      linear.apply(layer, panel, input, 0, rows(), [&](int row, Floats left, Floats right) {
        add(hidden_[row] + panel * kTileColumns, left, 1);
        add(hidden_[row] + panel * kTileColumns + kLanes, right, 1);
      });
    });
  }

  void add_row(int row, const float* result, float weight) {
    for (int at = 0; at < width(); at += kLanes) add(hidden_[row] + at, load<Floats>(result + at), weight);
  }

  void add(float* to, Floats result, float weight) const {
    store(to, multiply_add(result, splat(weight * model_.residual_scale), load<Floats>(to)));
  }

  template <class Visit>
  void each_row(int count, Visit visit) {
    constexpr int kRowsPerTask = 8;
    pool_.run(ceil_div(count, kRowsPerTask), [&](int task, int) {
      for (int row = task * kRowsPerTask; row < std::min(count, (task + 1) * kRowsPerTask); ++row) visit(row);
    });
  }

  template <class Visit>
  void with_cache(int layer, int key_head, Visit visit) const {
    const size_t head = 2 * kPageTokens * model_.head_size, page = head * model_.key_heads;
    const size_t first = size_t(layer) * model_.pages * page + key_head * head;
    if (model_.narrow_cache)
      visit(HeadCache<Narrow>{static_cast<Narrow*>(model_.cache) + first, page, model_.head_size});
    else
      visit(HeadCache<Operand>{static_cast<Operand*>(model_.cache) + first, page, model_.head_size});
  }

  const Model model_;
  Pool pool_;
  std::vector<Attention> attention_;  // for each thread

  std::vector<Run> runs_, outputs_;
  std::vector<Token> tokens_;
  std::map<int, std::vector<Group>> groups_;  // by window
  int longest_ = 0;
  Matrix<float> hidden_, rotation_, qkv_, results_, expert_scores_;
  Activations normalised_, attended_, lined_up_, activated_;
  Routing routing_;
};

}  // namespace mortise

#pragma GCC visibility push(default)
extern "C" {

int mortise_lanes() { return mortise::kLanes; }

// Fills some panels of a quantised stack from the same panels in bfloat16. Threads may fill different ones at once.
void mortise_quantise(const mortise::Linear* linear, size_t first, int count, const mortise::Bf16* from) {
  for (int panel = 0; panel < count; ++panel)
    linear->quantised(first + panel).fill(from + panel * linear->panel_size());
}

// Null when there is no memory or no thread to be had.
mortise::Stepper* mortise_create(const mortise::Model* model, int threads) try {
  return new mortise::Stepper(*model, threads);
} catch (const std::exception&) {
  return nullptr;
}

void mortise_destroy(mortise::Stepper* stepper) { delete stepper; }

// False when there is no memory for the step's activations.
bool mortise_step(mortise::Stepper* stepper, const mortise::Chunk* chunks, int count, const int32_t* tokens,
                  const int32_t* pages, const uint32_t* wanted, float* logits) try {
  stepper->step(chunks, count, tokens, pages, wanted, logits);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
}
#pragma GCC visibility pop

// Chooses the experts for each token, and lines the tokens up by expert.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace mortise {

// A slot is a row of the experts' input. Each token has one for each of its experts, and an expert's are neighbours.
class Routing {
 public:
  struct Choice {
    int expert, slot;
    float weight;
  };
  // The slots of an expert that some token chose.
  struct Share {
    int expert, begin, end;
  };

  void reset(int rows, int experts, int per_token) {
    experts_ = experts, per_token_ = per_token;
    choices_.resize(size_t(rows) * per_token);
  }

  Choice* choices(int row) { return choices_.data() + size_t(row) * per_token_; }
  const std::vector<Share>& shares() const { return shares_; }

  // Takes the experts with the highest scores, the best first, and weighs them by a softmax. Uses up the scores.
  void choose(int row, float* scores) {
    Choice* const chosen = choices(row);
    const float peak = *std::max_element(scores, scores + experts_);
    float total = 0;
    for (int rank = 0; rank < per_token_; ++rank) {
      float* const best = std::max_element(scores, scores + experts_);
      chosen[rank] = {int(best - scores), 0, std::exp(*best - peak)};
      total += chosen[rank].weight;
      *best = -INFINITY;
    }
    for (int rank = 0; rank < per_token_; ++rank) chosen[rank].weight /= total;
  }

  // Gives each choice its slot, once all rows have chosen.
  void line_up() {
    shares_.resize(experts_);
    for (int expert = 0; expert < experts_; ++expert) shares_[expert] = {expert, 0, 0};
    for (Choice& choice : choices_) choice.slot = shares_[choice.expert].end++;
    for (int expert = 1; expert < experts_; ++expert) {
      shares_[expert].begin = shares_[expert - 1].end;
      shares_[expert].end += shares_[expert].begin;
    }
    for (Choice& choice : choices_) choice.slot += shares_[choice.expert].begin;
    const auto unused = [](const Share& share) { return share.begin == share.end; };
    shares_.erase(std::remove_if(shares_.begin(), shares_.end(), unused), shares_.end());
  }

 private:
  int experts_ = 0, per_token_ = 0;
  std::vector<Choice> choices_;
  std::vector<Share> shares_;
};

}  // namespace mortise

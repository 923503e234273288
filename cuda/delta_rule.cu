// The gated delta rule, a token at a time, with the state in registers. A block takes one value head through
// one segment of the tree, and all segments run in one launch.
//
// With A the decayed state, e the error, and G the gradient of the state, the backward is three such scans:
//
//     backward, by columns:  G += q d_out^T,  d_update = G^T k,  G = decay (G - beta k d_update^T)
//     backward, by rows:     the same G, which gives d_k = beta G e
//     forward, by rows:      the state S, which gives d_k -= beta A d_update and d_q = S d_out
//
// So no state is stored but at the ends of segments.

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

constexpr int kSide = kWidestDeltaHead;
/// The threads that share a column of the state. Each holds kOwnRows of kOwnColumns columns.
constexpr int kTeam = 8;
constexpr int kOwnColumns = 4;
constexpr int kOwnRows = kSide / kTeam;
static_assert(kThreads / kTeam * kOwnColumns == kSide);
/// The tokens whose vectors are in shared memory at once. A thread loads one piece of each kind of vector.
constexpr int kStagedTokens = 16;
constexpr int kLoaders = kSide / Piece<float>::kSize;
static_assert(kStagedTokens * kLoaders == kThreads);

using Columns = Floats<kOwnColumns>;
using Rows = Floats<kOwnRows>;

__device__ int own_piece() { return static_cast<int>(threadIdx.x % kLoaders) * Piece<float>::kSize; }

/// One head's vector for each of some tokens, in shared memory, with zeros beyond its width.
struct Staged {
  /// This thread's piece of some tokens' vectors, which lie `stride` apart.
  template <class T>
  __device__ static Piece<T> load(const T* vectors, int64_t stride, int width, int tokens) {
    const auto token = static_cast<int>(threadIdx.x / kLoaders);
    return Piece<T>::load(vectors + (token < tokens ? token : 0) * stride, own_piece(), width);
  }
  template <class T>
  __device__ void put(const Piece<T>& piece) {
    Lanes<Piece<T>::kSize>{own_piece()}.store(piece.floats(),
                                              values[static_cast<int>(threadIdx.x / kLoaders)].at);
  }
  __device__ Columns own_columns(int token) {
    return Lanes<kOwnColumns>{int64_t{threadIdx.x / kTeam} * kOwnColumns}.load(values[token].at);
  }
  /// A team's rows are interleaved in packs, which keeps its loads in different banks.
  __device__ Rows own_rows(int token) {
    Rows rows;
    PREFOPT_UNROLL
    for (int first = 0; first < kOwnRows; first += 4) {
      auto pack = Lanes<4>{int64_t{threadIdx.x % kTeam} * 4}.load(&values[token][first * kTeam]);
      for (int i = 0; i < 4; ++i) rows[first + i] = pack[i];
    }
    return rows;
  }

  alignas(kPackBytes) Array<Floats<kSide>, kStagedTokens> values;
};

/// A thread's part of a state, which is `scale` times `values`. So a decay seldom has to touch the values.
struct State {
  __device__ void decay(float factor) {
    constexpr float kLeastScale = 0x1p-20F;
    scale *= factor;
    if (!(scale >= kLeastScale)) settle();
    inverse = __frcp_rn(scale);
  }
  __device__ void settle() {
    PREFOPT_UNROLL
    for (int i = 0; i < kOwnRows * kOwnColumns; ++i) values[i / kOwnColumns][i % kOwnColumns] *= scale;
    scale = inverse = 1;
  }
  /// Adds `factor * rows * columns^T`.
  __device__ void add(Rows rows, Columns columns, float factor) {
    PREFOPT_UNROLL
    for (int column = 0; column < kOwnColumns; ++column) {
      const float own = columns[column] * (factor * inverse);
      PREFOPT_UNROLL
      for (int row = 0; row < kOwnRows; ++row) values[row][column] += rows[row] * own;
    }
  }
  __device__ Columns own_products(Rows rows) {
    Columns sums{};
    PREFOPT_UNROLL
    for (int i = 0; i < kOwnRows * kOwnColumns; ++i)
      sums[i % kOwnColumns] += rows[i / kOwnColumns] * values[i / kOwnColumns][i % kOwnColumns];
    return sums;
  }
  /// The product of a vector with each of the team's columns.
  __device__ Columns products(Rows rows) {
    Columns sums = own_products(rows);
    PREFOPT_UNROLL
    for (int column = 0; column < kOwnColumns; ++column)
      sums[column] = scale * reduce_lanes(sums[column], kTeam, Add());
    return sums;
  }
  /// Like products(), but only for the column that this thread writes. That takes a third of the shuffles.
  __device__ float written_product(Rows rows) {
    Columns sums = own_products(rows);
    const auto trade = [](float low, float high, int distance) {
      const bool keeps_high = (threadIdx.x & distance) != 0;
      return (keeps_high ? high : low) + __shfl_xor_sync(kWholeWarp, keeps_high ? low : high, distance);
    };
    const float half = trade(trade(sums[0], sums[2], 4), trade(sums[1], sums[3], 4), 2);
    return scale * (half + __shfl_xor_sync(kWholeWarp, half, 1));
  }

  // A stored state is in the order of the threads.
  __device__ void add_stored(const float* stored) {
    PREFOPT_UNROLL
    for (int row = 0; row < kOwnRows; ++row) {
      Columns added = Lanes<kOwnColumns>{(int64_t{row} * kThreads + threadIdx.x) * kOwnColumns}.load(stored);
      for (int column = 0; column < kOwnColumns; ++column) values[row][column] += added[column];
    }
  }
  __device__ void store(float* stored) {
    settle();
    PREFOPT_UNROLL
    for (int row = 0; row < kOwnRows; ++row)
      Lanes<kOwnColumns>{(int64_t{row} * kThreads + threadIdx.x) * kOwnColumns}.store(values[row], stored);
  }

  Array<Columns, kOwnRows> values{};
  float scale = 1;
  float inverse = 1;
};

/// Writes one column of a result for every two threads. The first of the two does the writing.
template <class T>
__device__ void write_column(float value, int width, T* result) {
  const auto column = static_cast<int>(threadIdx.x / 2);
  if (threadIdx.x % 2 == 0 && column < width) result[column] = static_cast<T>(value);
}

template <class T>
__device__ void write_columns(Columns values, int width, T* result) {
  const float low = (threadIdx.x & 2) != 0 ? values[1] : values[0],
              high = (threadIdx.x & 2) != 0 ? values[3] : values[2];
  write_column((threadIdx.x & 4) != 0 ? high : low, width, result);
}

enum class Scan : uint8_t { outputs, d_updates, d_writes, d_reads };

/// The vectors of some consecutive tokens of one head, and the work on each.
template <class T, Scan kScan>
struct Tokens {
  static constexpr bool kIsBackward = kScan == Scan::d_updates || kScan == Scan::d_writes;
  static constexpr bool kIsByRows = kScan == Scan::d_writes || kScan == Scan::d_reads;

  __device__ void load(const DeltaRule& rule, const DeltaArrays& arrays, int head, int64_t first, int count) {
    const int keys = rule.key_heads * rule.key_width, values = rule.value_heads * rule.value_width;
    const int64_t row = 2 * keys + values;
    const T* const qkv = static_cast<const T*>(rule.qkv) + first * row;
    const int key_column = head / (rule.value_heads / rule.key_heads) * rule.key_width;
    const int value_column = head * rule.value_width;
    const int64_t own = first * values + value_column;
    const auto token = static_cast<int>(threadIdx.x) < count ? static_cast<int>(threadIdx.x) : 0;
    const float log_decay = rule.log_decay[(first + token) * rule.value_heads + head];
    const float beta = rule.beta[(first + token) * rule.value_heads + head];
    const Piece<T> own_query = Staged::load(qkv + key_column, row, rule.key_width, count);
    const Piece<T> own_key = Staged::load(qkv + keys + key_column, row, rule.key_width, count);
    const Piece<T> own_value =
        kScan == Scan::outputs
            ? Staged::load(qkv + keys + keys + value_column, row, rule.value_width, count)
            : Staged::load(static_cast<const T*>(arrays.out) + own, values, rule.value_width, count);
    Piece<float> own_error{}, own_d_update{};
    if constexpr (kIsByRows) {
      own_error = Staged::load(arrays.errors + own, values, rule.value_width, count);
      own_d_update = Staged::load(arrays.d_updates + own, values, rule.value_width, count);
    }

    __syncthreads();  // All warps are done with the tokens before these.
    if (kScan != Scan::d_reads) query.put(own_query);
    key.put(own_key);
    value.put(own_value);
    if constexpr (kIsByRows) {
      error.put(own_error);
      d_update.put(own_d_update);
    }
    if (static_cast<int>(threadIdx.x) < count) {
      decays[token] = expf(log_decay);
      betas[token] = beta;
    }
    __syncthreads();
  }

  /// Takes the state through one token. `place` is the index of the token's head among all tokens' heads.
  __device__ void step(const DeltaRule& rule, const DeltaArrays& arrays, int token, int64_t place,
                       State& state) {
    const float beta = betas[token];
    const int keys = rule.key_width, values = rule.value_width;
    if (!kIsBackward) state.decay(decays[token]);
    if constexpr (kScan == Scan::outputs) {
      const Rows k = key.own_rows(token);
      Columns errors = value.own_columns(token), read = state.products(k);
      for (int i = 0; i < kOwnColumns; ++i) errors[i] -= read[i];
      state.add(k, errors, beta);
      if (arrays.errors != nullptr) write_columns(errors, values, arrays.errors + place * values);
      write_column(state.written_product(query.own_rows(token)), values,
                   static_cast<T*>(arrays.out) + place * values);
    } else if constexpr (kScan == Scan::d_updates) {
      state.add(query.own_rows(token), value.own_columns(token), 1);
      const Rows k = key.own_rows(token);
      const Columns d_updates = state.products(k);
      state.add(k, d_updates, -beta);
      write_columns(d_updates, values, arrays.d_updates + place * values);
    } else if constexpr (kScan == Scan::d_writes) {
      state.add(value.own_rows(token), query.own_columns(token), 1);
      write_column(beta * state.written_product(error.own_rows(token)), keys, arrays.d_writes + place * keys);
      state.add(d_update.own_rows(token), key.own_columns(token), -beta);
    } else {
      write_column(-beta * state.written_product(d_update.own_rows(token)), keys,
                   arrays.d_reads + place * keys);
      state.add(error.own_rows(token), key.own_columns(token), beta);
      write_column(state.written_product(value.own_rows(token)), keys, arrays.d_queries + place * keys);
    }
    if (kIsBackward) state.decay(decays[token]);
  }

  /// Takes the state through a whole segment. A warp without columns only helps to load.
  __device__ void scan(const DeltaRule& rule, const DeltaArrays& arrays, int head,
                       const ops::DeltaSegment& segment, bool has_columns, State& state) {
    const auto length = static_cast<int>(segment.length);
    for (int done = 0; done < length; done += kStagedTokens) {
      const int count = length - done < kStagedTokens ? length - done : kStagedTokens;
      const int64_t first = segment.begin + (kIsBackward ? length - done - count : done);
      load(rule, arrays, head, first, count);
      PREFOPT_ROLLED
      for (int turn = 0; turn < count && has_columns; ++turn) {
        const int token = kIsBackward ? count - 1 - turn : turn;
        step(rule, arrays, token, (first + token) * rule.value_heads + head, state);
      }
    }
  }

  Staged query, key;
  Staged value;  ///< in the backward, the gradient of the output
  Staged error, d_update;
  Floats<kStagedTokens> decays, betas;
};

/// Orders the blocks of one launch. A block takes the next task when it starts, and the segments are listed
/// so that each needs only earlier ones. So whatever a block waits for is already running.
struct Progress {
  __device__ int take_task(int64_t turn) const {
    __shared__ int taken;
    if (counters == nullptr) return static_cast<int>(turn);
    __syncthreads();
    if (threadIdx.x == 0) taken = atomicAdd(counters, 1);
    __syncthreads();
    return taken;
  }
  __device__ void wait_for(int64_t state) const {
    if (counters == nullptr) return;
    constexpr unsigned kPauseNanoseconds = 200;
    if (threadIdx.x == 0) {
      while (atomicAdd(counters + 1 + state, 0) == 0) __nanosleep(kPauseNanoseconds);
      __threadfence();
    }
    __syncthreads();
  }
  __device__ void announce(int64_t state) const {
    if (counters == nullptr) return;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(counters + 1 + state, 1);
  }

  /// The number of tasks taken, and then whether each state is stored. Null if no segment needs another.
  int* counters;
};

// Loads in float32 take more registers than a second resident block would leave.
template <class T, Scan kScan>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(float) ? 1 : kResidentBlocks)
    scan_segments(DeltaRule rule, DeltaArrays arrays, Progress progress) {
  using Work = Tokens<T, kScan>;
  __shared__ Work tokens;
  const bool has_columns = static_cast<int>(threadIdx.x / kWarp * kWarp / kTeam * kOwnColumns) <
                           (Work::kIsByRows ? rule.key_width : rule.value_width);
  for (int64_t turn = blockIdx.x; turn < int64_t{rule.segment_count} * rule.value_heads; turn += gridDim.x) {
    const int task = progress.take_task(turn), head = task % rule.value_heads;
    const ops::DeltaSegment& listed = rule.segments[task / rule.value_heads];
    const int64_t number = Work::kIsBackward ? listed.backward_order : listed.forward_order;
    const ops::DeltaSegment& segment = rule.segments[number];
    if (segment.length == 0) continue;

    State state;
    const auto take = [&](int64_t stored) {
      progress.wait_for(stored * rule.value_heads + head);
      state.add_stored(arrays.states + (stored * rule.value_heads + head) * kDeltaStateSize);
    };
    if constexpr (Work::kIsBackward) {
      for (int64_t child = segment.first_child; child >= 0; child = rule.segments[child].next_sibling)
        take(child);
    } else {
      if (segment.source >= 0) take(segment.source);
    }

    tokens.scan(rule, arrays, head, segment, has_columns, state);

    const int64_t stored = Work::kIsBackward ? (segment.source >= 0 ? number : -1) : segment.target;
    if (stored < 0) continue;
    state.store(arrays.states + (stored * rule.value_heads + head) * kDeltaStateSize);
    progress.announce(stored * rule.value_heads + head);
  }
}

/// Gathers the scans' results. Sixteen threads take one key head of one token, with its value heads.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gather_delta_gradients(DeltaRule rule, DeltaArrays arrays, T* d_qkv, float* d_beta, float* decay_terms) {
  const int keys = rule.key_width, values = rule.value_width, group = rule.value_heads / rule.key_heads;
  const int first = own_piece();
  const int64_t all_keys = int64_t{rule.key_heads} * keys, tasks = rule.tokens * rule.key_heads;
  for (int64_t turn = int64_t{blockIdx.x} * kStagedTokens; turn < tasks;
       turn += int64_t{gridDim.x} * kStagedTokens) {
    // A thread without a task repeats the last one, since all of a warp's threads must shuffle.
    const bool writes = turn + threadIdx.x / kLoaders < tasks;
    const auto task = static_cast<uint32_t>(writes ? turn + threadIdx.x / kLoaders : tasks - 1);
    const int64_t token = task / rule.key_heads, key_head = task % rule.key_heads;
    const int64_t row = token * (2 * all_keys + int64_t{rule.value_heads} * values);
    const T* const qkv = static_cast<const T*>(rule.qkv) + row;
    const Piece<T> stored_query = Piece<T>::load(qkv + key_head * keys, first, keys);
    Floats<8> d_query{}, d_key{};
    for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      const int64_t place = token * rule.value_heads + head, column = 2 * all_keys + head * values;
      Floats<8> own = Piece<float>::load(arrays.d_queries + place * keys, first, keys).floats();
      Floats<8> written = Piece<float>::load(arrays.d_writes + place * keys, first, keys).floats();
      Floats<8> read = Piece<float>::load(arrays.d_reads + place * keys, first, keys).floats();
      Floats<8> d_value = Piece<float>::load(arrays.d_updates + place * values, first, values).floats();
      Floats<8> error = Piece<float>::load(arrays.errors + place * values, first, values).floats();
      Floats<8> value = Piece<T>::load(qkv + column, first, values).floats(), query = stored_query.floats();
      float of_beta = 0, of_decay = 0;
      for (int i = 0; i < 8; ++i) {
        d_query[i] += own[i];
        d_key[i] += written[i] + read[i];
        of_beta += d_value[i] * error[i];
        d_value[i] *= rule.beta[place];
        of_decay += query[i] * own[i] - value[i] * d_value[i];
      }
      of_beta = reduce_lanes(of_beta, kLoaders, Add());
      of_decay = reduce_lanes(of_decay, kLoaders, Add());
      if (!writes) continue;
      Piece<T>::store(d_value, first, values, d_qkv + row + column);
      if (first > 0) continue;
      d_beta[place] = of_beta;
      decay_terms[head * rule.tokens + token] = of_decay;
    }
    if (!writes) continue;
    Piece<T>::store(d_query, first, keys, d_qkv + row + key_head * keys);
    Piece<T>::store(d_key, first, keys, d_qkv + row + all_keys + key_head * keys);
  }
}

/// Computes the gradient of each log-decay. A decay scales all later reads and cancels for all later writes,
/// so its gradient sums the terms of its subtree. A warp takes one head of one segment.
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    sum_decay_terms(DeltaRule rule, const float* terms, float* d_log_decay) {
  const int64_t lane = threadIdx.x % kWarp;
  const ThreadGroup grid = this_grid();
  for (int64_t task = grid.rank / kWarp; task < int64_t{rule.segment_count} * rule.value_heads;
       task += grid.size / kWarp) {
    const ops::DeltaSegment& segment = rule.segments[task / rule.value_heads];
    const int64_t head = task % rule.value_heads, end = segment.begin + segment.length;
    const float* const own = terms + head * rule.tokens;
    double later = 0;
    for_lanes<float>({lane, kWarp}, end, segment.subtree_end, aligned(own + end), [&](auto lanes) {
      auto values = lanes.load(own);
      for (int i = 0; i < lanes.kSize; ++i) later += values[i];
    });
    later = reduce_lanes(later, kWarp, Add());
    for (int64_t last = end - 1; last >= segment.begin; last -= kWarp) {
      const int64_t token = last - lane;
      double all = token >= segment.begin ? own[token] : 0, up_to_here = all;
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const double other = __shfl_xor_sync(kWholeWarp, all, distance);
        all += other;
        if ((lane & distance) != 0) up_to_here += other;
      }
      if (token >= segment.begin)
        d_log_decay[token * rule.value_heads + head] = static_cast<float>(later + up_to_here);
      later += all;
    }
  }
}

template <Scan kScan>
void launch_scan(Context context, const DeltaRule& rule, const DeltaArrays& arrays, int* counters) {
  launch(context, scan_segments<float, kScan>, scan_segments<Bf16, kScan>,
         int64_t{rule.segment_count} * rule.value_heads, rule, arrays, Progress{counters});
}

}  // namespace

void delta_rule(Context context, const DeltaRule& rule, const DeltaArrays& arrays, int* counters) {
  launch_scan<Scan::outputs>(context, rule, arrays, counters);
}

void delta_rule_backward(Context context, const DeltaRule& rule, const DeltaArrays& arrays, int* counters,
                         const DeltaGradients& gradients) {
  const int64_t tasks = int64_t{rule.segment_count} * rule.value_heads;
  launch_scan<Scan::d_updates>(context, rule, arrays, counters);
  launch_scan<Scan::d_writes>(context, rule, arrays, counters + (tasks + 1));
  launch_scan<Scan::d_reads>(context, rule, arrays, counters + 2 * (tasks + 1));
  launch(context, gather_delta_gradients<float>, gather_delta_gradients<Bf16>,
         divide_up(rule.tokens * rule.key_heads, kStagedTokens), rule, arrays, gradients.qkv, gradients.beta,
         arrays.decay_terms);
  launch(sum_decay_terms, divide_up(tasks, kThreads / kWarp), context.stream, rule, arrays.decay_terms,
         gradients.log_decay);
}

}  // namespace prefopt::cuda

// Attention of single tokens to a KV cache, which it reads in place through each text's list of rows. A block
// takes one token and a few query heads of one key head. Its teams of lanes take the keys in turn, each with
// an online softmax of its own, and merge at the end. The order of the sums depends on the token's position
// alone.

#include <cfloat>

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

constexpr int kWarps = kThreads / kWarp;
constexpr int kPiece = Piece<float>::kSize;
/// The pieces of queries that a lane holds, over all its heads. So it holds fewer heads when they are wider.
constexpr int kOwnPieces = 4;

template <class T, int kPieces>
struct Softmax {
  static constexpr int kHeads = kOwnPieces / kPieces;
  static constexpr int kValues = kPiece * kPieces;
  /// The keys that a team loads before it uses any.
  static constexpr int kKeys = sizeof(T) == sizeof(Bf16) && kPieces == 1 ? 3 : 1;
  using Vector = Floats<kValues>;
  using Stored = Array<Piece<T>, kPieces>;

  __device__ int column_of(int value) const {
    return (value / kPiece * team + static_cast<int>(threadIdx.x & (team - 1))) * kPiece + value % kPiece;
  }
  __device__ Stored load(const T* head, int width) const {
    Stored pieces;
    PREFOPT_UNROLL
    for (int piece = 0; piece < kPieces; ++piece)
      pieces[piece] = Piece<T>::load(head, column_of(piece * kPiece), width);
    return pieces;
  }
  __device__ static Vector floats(Stored pieces) {
    Vector values;
    PREFOPT_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      Floats<kPiece> own = pieces[piece].floats();
      for (int i = 0; i < kPiece; ++i) values[piece * kPiece + i] = own[i];
    }
    return values;
  }

  /// Adds the keys from `first` on that fall to this team. `keys` points to the key head's columns.
  __device__ void add(const CachedAttention& call, const T* keys, const int64_t* places, int first, int end) {
    const int columns = call.key_value_heads * call.width;
    const int own = first + static_cast<int>(threadIdx.x) / team * kKeys;
    Array<const T*, kKeys> rows;
    Array<Stored, kKeys> stored_keys, stored_values;
    PREFOPT_UNROLL
    for (int turn = 0; turn < kKeys; ++turn)
      rows[turn] = keys + places[own + turn < end ? own + turn : end - 1] * 2 * columns;
    PREFOPT_UNROLL
    for (int turn = 0; turn < kKeys; ++turn) {
      stored_keys[turn] = load(rows[turn], call.width);
      stored_values[turn] = load(rows[turn] + columns, call.width);
    }

    Array<Floats<kHeads>, kKeys> scores{};
    PREFOPT_UNROLL
    for (int turn = 0; turn < kKeys; ++turn) {
      Vector key = floats(stored_keys[turn]);
      PREFOPT_UNROLL
      for (int i = 0; i < kHeads * kValues; ++i)
        scores[turn][i % kHeads] += queries[i % kHeads][i / kHeads] * key[i / kHeads];
    }
    for (int distance = team / 2; distance > 0; distance /= 2) {
      PREFOPT_UNROLL
      for (int i = 0; i < kKeys * kHeads; ++i)
        scores[i / kHeads][i % kHeads] +=
            __shfl_xor_sync(kWholeWarp, scores[i / kHeads][i % kHeads], distance);
    }
    PREFOPT_UNROLL
    for (int head = 0; head < kHeads; ++head) {
      float most = largest[head];
      PREFOPT_UNROLL
      for (int turn = 0; turn < kKeys; ++turn) {
        scores[turn][head] = own + turn < end ? scores[turn][head] * call.scale : -INFINITY;
        most = fmaxf(most, scores[turn][head]);
      }
      shift(head, most);
    }
    PREFOPT_UNROLL
    for (int turn = 0; turn < kKeys; ++turn) {
      Vector value = floats(stored_values[turn]);
      PREFOPT_UNROLL
      for (int head = 0; head < kHeads; ++head) {
        const float weight = __expf(scores[turn][head] - largest[head]);
        totals[head] += weight;
        for (int i = 0; i < kValues; ++i) sums[head][i] += weight * value[i];
      }
    }
  }

  __device__ void shift(int head, float most) {
    const float factor = __expf(largest[head] - most);
    largest[head] = most;
    totals[head] *= factor;
    for (int i = 0; i < kValues; ++i) sums[head][i] *= factor;
  }

  /// Merges the teams, first within each warp, and writes the first `heads` heads. `sinks` may be null.
  __device__ void finish(int heads, int width, const T* sinks, T* out) {
    __shared__ Array<Array<Floats<kValues * kWarp>, kHeads>, kWarps> all_sums;
    __shared__ Array<Floats<kHeads>, kWarps> all_largest, all_totals;
    const auto warp = static_cast<int>(threadIdx.x / kWarp), lane = static_cast<int>(threadIdx.x % kWarp);
    for (int distance = team; distance < kWarp; distance *= 2) {
      const auto other = [&](float own) { return __shfl_xor_sync(kWholeWarp, own, distance); };
      PREFOPT_UNROLL
      for (int head = 0; head < kHeads; ++head) {
        shift(head, fmaxf(largest[head], other(largest[head])));
        totals[head] += other(totals[head]);
        PREFOPT_UNROLL
        for (int i = 0; i < kValues; ++i) sums[head][i] += other(sums[head][i]);
      }
    }
    PREFOPT_UNROLL
    for (int head = 0; head < kHeads; ++head) {
      PREFOPT_UNROLL
      for (int i = 0; i < kValues && lane < team; ++i) all_sums[warp][head][column_of(i)] = sums[head][i];
      if (lane > 0) continue;
      all_largest[warp][head] = largest[head];
      all_totals[warp][head] = totals[head];
    }
    __syncthreads();
    for (auto place = static_cast<int>(threadIdx.x); place < heads * width; place += kThreads) {
      const int head = place / width;
      float most = -FLT_MAX, total = 0, sum = 0;
      for (int other = 0; other < kWarps; ++other) most = fmaxf(most, all_largest[other][head]);
      for (int other = 0; other < kWarps; ++other) {
        const float factor = __expf(all_largest[other][head] - most);
        total += factor * all_totals[other][head];
        sum += factor * all_sums[other][head][place - head * width];
      }
      if (sinks != nullptr) total += __expf(static_cast<float>(sinks[head]) - most);
      out[place] = static_cast<T>(sum / total);
    }
    __syncthreads();  // The next task writes the same words.
  }

  int team;  ///< the lanes that share a key
  Array<Vector, kHeads> queries{}, sums{};
  Floats<kHeads> largest{}, totals{};
};

template <class T, int kPieces>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attend_in_place(CachedAttention call, int team, int parts, T* out) {
  using Work = Softmax<T, kPieces>;
  const int group = call.query_heads / call.key_value_heads;
  for (uint32_t task = blockIdx.x; task < call.count * call.key_value_heads * parts; task += gridDim.x) {
    const auto part = static_cast<int>(task % parts),
               key_head = static_cast<int>(task / parts % call.key_value_heads);
    const ops::CachedQuery query = call.queries[task / parts / call.key_value_heads];
    const int heads = group - part * Work::kHeads < Work::kHeads ? group - part * Work::kHeads : Work::kHeads;
    const int column = (key_head * group + part * Work::kHeads) * call.width;
    const T* const qkv = static_cast<const T*>(call.qkv) +
                         query.token * (call.query_heads + 2 * call.key_value_heads) * call.width;

    Work softmax{team};
    PREFOPT_UNROLL
    for (int head = 0; head < Work::kHeads; ++head) {
      softmax.largest[head] = -FLT_MAX;  // Not minus infinity, whose difference from itself is a NaN.
      if (head < heads)
        softmax.queries[head] =
            Work::floats(softmax.load(qkv + column + int64_t{head} * call.width, call.width));
    }
    const auto end = static_cast<int>(query.keys);
    const int of_earlier_warps = static_cast<int>(threadIdx.x / kWarp) * (kWarp / team) * Work::kKeys;
    PREFOPT_ROLLED
    for (int first = call.window > 0 && end > call.window ? end - call.window : 0;
         first + of_earlier_warps < end; first += kThreads / team * Work::kKeys)
      softmax.add(call, static_cast<const T*>(call.cache) + int64_t{key_head} * call.width,
                  call.places + query.first_place, first, end);
    const T* const sinks = static_cast<const T*>(call.sinks);
    softmax.finish(heads, call.width,
                   sinks != nullptr ? sinks + key_head * group + part * Work::kHeads : sinks,
                   out + query.token * call.query_heads * call.width + column);
  }
}

template <int kPieces>
void launch_attention(Context context, const CachedAttention& call, void* out) {
  int team = 1;
  while (team * kPiece * kPieces < call.width) team *= 2;
  const int64_t parts = divide_up(call.query_heads / call.key_value_heads, kOwnPieces / kPieces);
  launch(context, attend_in_place<float, kPieces>, attend_in_place<Bf16, kPieces>,
         call.count * call.key_value_heads * parts, call, team, parts, out);
}

}  // namespace

void attend_to_cache(Context context, const CachedAttention& call, void* out) {
  static_assert(kWidestCachedHead == 2 * kWarp * kPiece);
  if (call.width <= kWarp * kPiece) {
    launch_attention<1>(context, call, out);
  } else {
    launch_attention<2>(context, call, out);
  }
}

}  // namespace prefopt::cuda

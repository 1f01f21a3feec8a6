// The kernels of kernels/wave/update, on AMD GPUs.
#include "kernels/hip/primitives.h"
// The primitives come before the kernels that are written on them.
#include "kernels/wave/update/long_runs.h"
#include "kernels/wave/update/short_runs.h"
#include "kernels/wave/update/sort.h"
#include "kernels/wave/update/table_rows.h"
#include "kernels/wave/update/terms.h"

namespace update = sidewarp::kernels::wave::update;

SW_WAVE_FN void update::AtomicIncrement(uint32_t* count) {
  __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
}

SW_HIP_KERNEL(ListTerms, update::kThreads, update::ListTerms);
SW_HIP_KERNEL(DivideMeans, update::kThreads, update::DivideMeans);
SW_HIP_KERNEL(CountDigits, update::kSortThreads, update::CountDigits);
SW_HIP_KERNEL(SumCounts, update::kSortThreads, update::SumCounts);
SW_HIP_KERNEL(MoveTerms, update::kSortThreads, update::MoveTerms);
SW_HIP_KERNEL(ShortHalfRuns, update::kThreads, update::ShortRuns<true>);
SW_HIP_KERNEL(ShortRuns, update::kThreads, update::ShortRuns<false>);
SW_HIP_KERNEL(LongRuns, update::kThreads, update::LongRuns);
SW_HIP_KERNEL(Report, update::kThreads, update::Report);
SW_HIP_KERNEL(AccessRows, update::kThreads, update::AccessRows);

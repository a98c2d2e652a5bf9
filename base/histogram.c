#include "base/histogram.h"

uint64_t histogram_limit(unsigned bucket)
{
    unsigned shift = MAX(bucket / HISTOGRAM_STEPS, 1) - 1;
    return (bucket - HISTOGRAM_STEPS * shift + 1) * MICROSECOND << shift;
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t count = 0;

    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += histogram->counts[i];
    return count;
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    uint64_t rank = div_round_up(histogram_count(histogram) * percent, 100), seen = 0;

    for (unsigned i = 0; rank && i < HISTOGRAM_BUCKETS; i++)
        if ((seen += histogram->counts[i]) >= rank)
            return histogram_limit(i);
    return 0;
}

void histogram_merge(struct histogram *histogram, const struct histogram *other, int times)
{
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram->counts[i] += other->counts[i] * times;
    histogram->total += other->total * times;
}

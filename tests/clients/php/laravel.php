<?php

// Laravel's cache lock, throttle and funnel, contended by several processes.

declare(strict_types=1);

require __DIR__ . '/support.php';

echo "A lock keeps its holders apart\n";
$visits = race(
    fn (Redis $redis) => laravelLock($redis, 'job')
        ->betweenBlockedAttemptsSleepFor(10)
        ->block(60, fn () => visit($redis, 1))
);
equal($visits, WORKERS * ROUNDS);

echo "A throttle allows as many as its limit\n";
$allowed = race(
    fn (Redis $redis) => laravel($redis)->throttle('hourly')->allow(13)->every(3600)->block(0)
        ->then(fn () => true, fn () => false)
);
equal($allowed, 13);

echo "A funnel's places are passed around\n";
$visits = race(
    fn (Redis $redis) => laravel($redis)->funnel('funnel')->limit(2)->block(60)->then(fn () => visit($redis, 2))
);
equal($visits, WORKERS * ROUNDS);

<?php

// Symfony Lock and Semaphore, contended by several processes.

declare(strict_types=1);

require __DIR__ . '/support.php';

echo "A lock keeps its holders apart\n";
race(function (Redis $redis): bool {
    $lock = symfonyLock($redis, 'job');
    $lock->acquire(true);
    visit($redis, 1);
    $lock->refresh();
    $lock->release();
    return true;
});

echo "Readers share a lock, and keep a writer out\n";
[$ann, $bob, $writer] = array_map(fn () => symfonyLock(connect(), 'shared'), range(1, 3));
equal([$ann->acquireRead(), $bob->acquireRead(), $writer->acquire()], [true, true, false]);
$ann->release();
equal($writer->acquire(), false);
$bob->release();
equal([$writer->acquire(), $ann->acquireRead()], [true, false]);

echo "A semaphore grants as many as its limit\n";
equal(race(fn (Redis $redis) => symfonySemaphore($redis, 'kept', 3)->acquire()), 3);

echo "A semaphore's places are passed around\n";
race(function (Redis $redis): bool {
    $semaphore = symfonySemaphore($redis, 'passed', 2);
    while (!$semaphore->acquire()) {
        usleep(10_000);
    }
    visit($redis, 2);
    $semaphore->refresh();
    $semaphore->release();
    return true;
});

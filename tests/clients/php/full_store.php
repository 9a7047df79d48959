<?php

// What was taken before the store filled can be renewed and released.

declare(strict_types=1);

require __DIR__ . '/support.php';

$redis = connect();
$writer = symfonyLock($redis, 'written');
$reader = symfonyLock($redis, 'read');
$semaphore = symfonySemaphore($redis, 'semaphore', 2);
$laravel = laravelLock($redis, 'laravel');
equal([$writer->acquire(), $reader->acquireRead(), $semaphore->acquire(), $laravel->get()], [true, true, true, true]);

// See ../program.rs.
echo "cluster: fill the store\n";
equal(fgets(STDIN), "done\n");

foreach ([$writer, $reader, $semaphore] as $held) {
    $held->refresh(600);
    equal($held->isAcquired(), true);
    $held->release();
    equal($held->isAcquired(), false);
}
equal($laravel->release(), true);

<?php

// What the programs share.

declare(strict_types=1);

const WORKERS = 4;
const ROUNDS = 5;

/** A new connection to the server at REDIS_URL. */
function connect(): Redis
{
    $url = parse_url(getenv('REDIS_URL'));
    $redis = new Redis();
    $redis->connect($url['host'], $url['port']);
    return $redis;
}

function equal(mixed $got, mixed $wanted): void
{
    if ($got !== $wanted) {
        throw new LogicException(sprintf('got %s, wanted %s', json_encode($got), json_encode($wanted)));
    }
}

/** Runs a step a few times in each of several processes, and counts the times that it returned true. */
function race(callable $step): int
{
    $children = [];
    for ($worker = 0; $worker < WORKERS; $worker++) {
        $children[] = $child = pcntl_fork();
        if ($child === 0) {
            $redis = connect();
            $successes = 0;
            for ($round = 0; $round < ROUNDS; $round++) {
                $successes += (int) $step($redis);
            }
            exit($successes);
        }
    }
    $total = 0;
    foreach ($children as $child) {
        pcntl_waitpid($child, $status);
        // An uncaught exception exits with 255.
        equal(pcntl_wifexited($status) && pcntl_wexitstatus($status) <= ROUNDS, true);
        $total += pcntl_wexitstatus($status);
    }
    return $total;
}

/** A critical section, which fails when too many are inside. */
function visit(Redis $redis, int $places): bool
{
    $inside = $redis->incr('inside');
    usleep(10_000);
    $redis->decr('inside');
    if ($inside > $places) {
        throw new LogicException("more holders than $places");
    }
    return true;
}

function symfonyLock(Redis $redis, string $name): Symfony\Component\Lock\LockInterface
{
    require_once 'Symfony/Component/Lock/autoload.php';
    $store = new Symfony\Component\Lock\Store\RedisStore($redis);
    return (new Symfony\Component\Lock\LockFactory($store))->createLock($name, 300, false);
}

function symfonySemaphore(Redis $redis, string $name, int $limit): Symfony\Component\Semaphore\SemaphoreInterface
{
    require_once 'Symfony/Component/Semaphore/autoload.php';
    $store = new Symfony\Component\Semaphore\Store\RedisStore($redis);
    return (new Symfony\Component\Semaphore\SemaphoreFactory($store))->createSemaphore($name, $limit, 1, 300, false);
}

function laravel(Redis $redis): Illuminate\Redis\Connections\PhpRedisConnection
{
    require_once 'Illuminate/Redis/autoload.php';
    return new Illuminate\Redis\Connections\PhpRedisConnection($redis);
}

function laravelLock(Redis $redis, string $name): Illuminate\Cache\Lock
{
    require_once 'Illuminate/Cache/autoload.php';
    return new Illuminate\Cache\PhpRedisLock(laravel($redis), $name, 300);
}

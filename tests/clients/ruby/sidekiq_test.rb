# frozen_string_literal: true

require 'minitest/autorun'
require 'sidekiq/api'
require 'tempfile'
require_relative 'jobs'

$stdout.sync = true

# Two Sidekiq processes share the queues of the server at REDIS_URL.
class SidekiqTest < Minitest::Test
  JOBS = (1..200).to_a.freeze

  def setup
    Sidekiq.redis(&:flushall)
    @notes = Tempfile.new
    @workers = []
  end

  def teardown
    @workers.each { |pid| Process.kill('KILL', pid) }
    Process.waitall
    @notes.close!
  end

  def test_each_job_runs_once
    start_workers
    wait_until { Sidekiq::ProcessSet.new.size == 2 }
    enqueue(Note, JOBS.first(150))
    JOBS.drop(150).each { |number| Note.perform_in(1, @notes.path, number) }
    assert_all_ran
    assert_equal 0, Sidekiq::ScheduledSet.new.size
  end

  def test_a_failed_job_is_retried_and_then_buried
    enqueue(Doomed, [7])
    start_workers
    wait_until { Sidekiq::DeadSet.new.size == 1 }
    assert_equal [7, 7], ran
    assert_equal 0, Sidekiq::RetrySet.new.size
  end

  def test_the_queue_is_drained_in_a_full_store
    enqueue(Note, JOBS)
    # See ../program.rs.
    puts "\ncluster: fill the store"
    assert_equal "done\n", $stdin.gets
    start_workers
    assert_all_ran
  end

  private

  def enqueue(job, numbers)
    Sidekiq::Client.push_bulk('class' => job, 'args' => numbers.map { |number| [@notes.path, number] })
  end

  def start_workers
    command = %w[setpriv --pdeathsig KILL sidekiq --require ./jobs.rb --concurrency 3]
    @workers = Array.new(2) { spawn(*command, in: File::NULL, out: :err) }
  end

  def ran
    File.readlines(@notes.path).map(&:to_i).sort
  end

  def assert_all_ran
    wait_until { ran.size >= JOBS.size && Sidekiq::Queue.new.size.zero? }
    assert_equal JOBS, ran
  end

  def wait_until
    sleep 0.05 until yield
  end
end

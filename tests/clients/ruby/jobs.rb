# frozen_string_literal: true

require 'sidekiq'

# Scheduled jobs are looked for this often, in seconds.
Sidekiq.options[:poll_interval_average] = 0.2

# Notes that it ran in a file, which works in a full store too.
class Note
  include Sidekiq::Worker

  def perform(path, number)
    File.write(path, "#{number}\n", mode: 'a')
  end
end

# Fails, is tried once more, and goes to the dead set.
class Doomed < Note
  sidekiq_options retry: 1
  sidekiq_retry_in { 1 }

  def perform(...)
    super
    raise 'doomed'
  end
end
